// Package testsops encrypts files with the real sops and a new age key, for tests.
package testsops

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/davit/davit/internal/testcluster/programs"
)

// Key is the public half of an age key.
type Key string

// Use puts sops on PATH and a new key in the environment, until the test ends.
func Use(t *testing.T) Key {
	t.Helper()
	sops, keygen := programs.Must(t, programs.SOPS())["sops"], programs.Must(t, programs.Age())["age-keygen"]
	file := filepath.Join(t.TempDir(), "key.txt")
	out, err := exec.CommandContext(t.Context(), keygen, "-o", file).CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Setenv("PATH", filepath.Dir(sops)+string(os.PathListSeparator)+os.Getenv("PATH"))
	t.Setenv("SOPS_AGE_KEY_FILE", file)
	return Key(regexp.MustCompile(`age1\w+`).Find(out))
}

// Encrypt writes text to a file of that name, encrypts it with these flags of sops, and returns its path.
func (k Key) Encrypt(t *testing.T, name, text string, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	out, err := exec.CommandContext(t.Context(), "sops", append(flags, "--encrypt", "--in-place", "--age", string(k), path)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return path
}
