package compose_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/compose"
	"github.com/davit/davit/manifest"
)

func isPlainText(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsAny(text, "\r\x00\uFEFF")
}

// FuzzCompose checks that a project is refused as bad input or gives objects, and gives the same ones as Windows
// saves it.
func FuzzCompose(f *testing.F) {
	shop, err := os.ReadFile("testdata/shop/compose.yaml")
	require.NoError(f, err)
	f.Add(strings.Replace(string(shop), "- web.env", "- .env", 1), "TAG=1.10\nPASSWORD='a b'\n")
	f.Add(app+"    <<: &a {ports: ['80-82:80-82']}\n  b: {extends: app, command: 'a ${A:-$B}', depends_on: [app]}\n", "export B=\"x\ny\" # c")
	f.Add("include: [.env]\nservices: {b: {image: b, volumes: ['data:/a'], tty: !reset null}}\nvolumes: {data: }\n---\n", "")
	// The fuzzer must not find its way to the machine's own files.
	outside := regexp.MustCompile(`\.\.|/(dev|proc|sys|etc)`)
	f.Fuzz(func(t *testing.T, file, env string) {
		if outside.MatchString(file + env) {
			return
		}
		dir := t.TempDir()
		read := func(save func(string) string) ([]map[string]any, error) {
			for name, text := range (files{"compose.yaml": file, ".env": env}) {
				require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(save(text)), 0o600))
			}
			b, err := manifest.Render(t.Context(), compose.Path(dir), manifest.Input{Name: "shop"})
			if err != nil {
				require.ErrorIs(t, err, manifest.ErrInvalid)
				return nil, err
			}
			require.NotEmpty(t, b.Objects())
			return contents(b), nil
		}
		want, err := read(func(text string) string { return text })
		// Binds, secrets and configs copy a file as it is saved.
		if err != nil || !isPlainText(file+env) || regexp.MustCompile(`\bfile\b|bind-`).MatchString(file+namesOf(want)) {
			return
		}
		got, err := read(func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") })
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func namesOf(objects []map[string]any) (names string) {
	for _, obj := range objects {
		names += " " + obj["metadata"].(map[string]any)["name"].(string)
	}
	return names
}

// FuzzEnvFile checks that an env file that gives no warning puts into the Secret what docker compose reads from it.
func FuzzEnvFile(f *testing.F) {
	f.Add("A=1\nexport B = \"a\\n$A\" # c\nC='$A\n'\nD: ${A:+x}${E-y}$$\n")
	f.Add("A='open\n")
	f.Fuzz(func(t *testing.T, env string) {
		dir := files{"compose.yaml": app + "    env_file: app.env", "app.env": env}.write(t)
		b, err := manifest.Render(t.Context(), compose.Path(dir), manifest.Input{Name: "shop"})
		if err != nil {
			require.ErrorIs(t, err, manifest.ErrInvalid)
			return
		}
		if len(b.Warnings) > 0 || !isPlainText(env) || strings.Contains(env, "COMPOSE_PROJECT_NAME") {
			return
		}
		want, err := dotenv.UnmarshalWithLookup(strings.TrimSuffix(env, "\n")+"\n", nil)
		require.NoError(t, err)
		if len(want) > 0 {
			require.Equal(t, want, secretData(t, b, "app-env"))
		}
	})
}
