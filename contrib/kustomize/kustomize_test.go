package kustomize_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/davit/davit/contrib/kustomize"
	"github.com/davit/davit/internal/testcluster/corpus"
	"github.com/davit/davit/internal/testcluster/programs"
	"github.com/davit/davit/manifest"
)

func render(t *testing.T, src manifest.Source) *manifest.Bundle {
	t.Helper()
	b, err := manifest.Render(t.Context(), src, manifest.Input{})
	require.NoError(t, err)
	return b
}

func contents(t *testing.T, src manifest.Source) []map[string]any {
	t.Helper()
	var out []map[string]any
	for _, obj := range render(t, src).Objects() {
		out = append(out, obj.Object)
	}
	return out
}

func inMemory(files map[string]string) manifest.Source {
	fsys := fstest.MapFS{}
	for name, text := range files {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return kustomize.FS(fsys, ".")
}

func requireSameAsKubectl(t *testing.T, top, dir string) {
	t.Helper()
	kubectl := programs.Must(t, programs.Kubectl())["kubectl"]
	out, err := exec.CommandContext(t.Context(), kubectl, "kustomize", filepath.Join(top, dir)).Output()
	require.NoError(t, err)
	want := contents(t, manifest.YAML(out))
	require.NotEmpty(t, want)
	require.Equal(t, want, contents(t, kustomize.Path(filepath.Join(top, dir))))
	require.Equal(t, want, contents(t, kustomize.FS(os.DirFS(top), dir)))
}

func TestSameAsKubectl(t *testing.T) {
	for _, dir := range []string{"base", "overlay", "legacy", "vars", "vars/base"} {
		t.Run(dir, func(t *testing.T) {
			t.Parallel()
			requireSameAsKubectl(t, "testdata", dir)
		})
	}
}

func TestCorpusIsSameAsKubectl(t *testing.T) {
	overlays, err := filepath.Glob(filepath.Join(corpus.Dir(t), "kustomize", "*", "overlays", "*"))
	require.NoError(t, err)
	require.NotEmpty(t, overlays)
	for _, dir := range overlays {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			requireSameAsKubectl(t, filepath.Dir(filepath.Dir(dir)), "overlays/"+filepath.Base(dir))
		})
	}
}

func TestDeprecationsAreWarningsAndNotPrinted(t *testing.T) {
	printed, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	stderr := os.Stderr
	os.Stderr = printed
	log.SetOutput(printed)
	t.Cleanup(func() {
		os.Stderr = stderr
		log.SetOutput(stderr)
		_ = printed.Close()
	})

	warnings := strings.Join(render(t, kustomize.Path("testdata/legacy/kustomization.yaml")).Warnings, "\n")
	for _, field := range []string{"bases", "commonLabels", "imageTags", "patchesStrategicMerge", "patchesJson6902"} {
		assert.Contains(t, warnings, "testdata/legacy/kustomization.yaml: '"+field+"' is deprecated")
	}
	warnings = strings.Join(render(t, kustomize.Path("testdata/vars")).Warnings, "\n")
	for _, want := range []string{"'vars' is deprecated", `base/kustomization.yaml: the var "UNUSED" replaces nothing`, `"PORTS" replaces nothing`} {
		assert.Contains(t, warnings, want)
	}
	// What follows the prefix is a folder here, so nothing is fetched.
	b := render(t, inMemory(map[string]string{"kustomization.yaml": "resources: ['git::a']", "a/kustomization.yaml": "resources: []"}))
	assert.Equal(t, []string{"kustomization.yaml: the prefix git:: of a URL is deprecated and has no effect: remove it"}, b.Warnings)
	text, err := os.ReadFile(printed.Name())
	require.NoError(t, err)
	assert.Empty(t, string(text))
}

const account = "apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  name: "

func TestSavedFormsReadAsTheCleanFile(t *testing.T) {
	clean := map[string]string{"kustomization.yaml": "resources:\n- a.yaml\n", "a.yaml": account + "a\n---\n" + account + "b\n"}
	want := contents(t, inMemory(clean))
	require.Len(t, want, 2)
	saved := map[string]string{}
	for name, text := range clean {
		var err error
		saved[name], err = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		require.NoError(t, err)
	}
	assert.Equal(t, want, contents(t, inMemory(saved)))

	const object = `{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "%s"}}` + "\n"
	for name, text := range map[string]string{
		"end marker":  strings.Replace(clean["a.yaml"], "---", "...", 1),
		"CR":          strings.ReplaceAll(clean["a.yaml"], "\n", "\r"),
		"joined":      strings.Replace(clean["a.yaml"], "---", "\uFEFF---", 1),
		"JSON stream": fmt.Sprintf(object+object, "a", "b"),
		"JSON array":  fmt.Sprintf("["+object+","+object+"]", "a", "b"),
	} {
		assert.Equal(t, want, contents(t, inMemory(map[string]string{"kustomization.yaml": clean["kustomization.yaml"], "a.yaml": text})), name)
	}
}

func TestEscapedSlashesInJSON(t *testing.T) {
	got := contents(t, inMemory(map[string]string{
		"kustomization.yaml": "resources: [a.json]\npatches: [{path: patch.json, target: {name: a}}]",
		"a.json":             `[{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "\/", "b": "\\/"}}]`,
		"patch.json":         `[{"op": "add", "path": "\/data\/c", "value": "\/\/"}]`,
	}))
	assert.Equal(t, map[string]any{"a": "/", "b": `\/`, "c": "//"}, got[0]["data"])
}

func TestGeneratorsDecodeEnvFilesAndCopyOthers(t *testing.T) {
	env, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("# note\r\n\r\nA=grüße\r\n")
	require.NoError(t, err)
	const copied = "a: &a [*a]\r\n...\r\n"
	got := contents(t, inMemory(map[string]string{
		"kustomization.yaml": "configMapGenerator: [{name: c, envs: [a.env], files: [B=b.yaml]}]", "a.env": env, "b.yaml": copied,
	}))
	assert.Equal(t, map[string]any{"A": "grüße", "B": copied}, got[0]["data"])
}

func TestFilesThatAreHardlyMeantAreWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"# a\nA=\"x\"\nB='y'": "first on line 2", "A=x # note": "first on line 1", "A=x\t": "first on line 1", "\n": "a.env: the file is empty",
		"A=a#b\nB=say \"x\"": "",
	} {
		warnings := strings.Join(render(t, inMemory(map[string]string{"kustomization.yaml": "secretGenerator: [{name: s, envs: [a.env]}]", "a.env": text})).Warnings, "")
		assert.Contains(t, warnings, want)
		assert.Equal(t, want == "", warnings == "", text)
	}
	assert.Equal(t, []string{"a.yaml: the file is empty"}, render(t, inMemory(map[string]string{"kustomization.yaml": "resources: [a.yaml]", "a.yaml": ""})).Warnings)
}

func TestErrorsOfNestedBuildsQuoteNoSecret(t *testing.T) {
	const component = "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n"
	const pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {imagePullSecrets: [{name: s}]}"
	generator := "secretGenerator: [{name: s, envs: [a.env]}]\nnamePrefix: "
	for want, files := range map[string]map[string]string{
		"unable to parse": {
			"kustomization.yaml": "components: [a]", "a/kustomization.yaml": component + "components: [b]",
			"a/b/kustomization.yaml": component + "patches: [{patch: 'stringData: {k: hunter2}'}]",
		},
		"multiple possible referrals": {
			"kustomization.yaml": "resources: [a, b, pod.yaml]\nnamePrefix: c", "pod.yaml": pod,
			"a/kustomization.yaml": generator + "a", "a/a.env": "k=hunter2", "b/kustomization.yaml": generator + "b", "b/a.env": "k=hunter2",
		},
	} {
		_, err := inMemory(files).Render(t.Context(), manifest.Input{})
		require.ErrorContains(t, err, want)
		assert.NotRegexp(t, "hunter2|aHVudGVyMg", err.Error())
	}
}

func TestOriginAnnotationsStayIfAskedFor(t *testing.T) {
	b := render(t, inMemory(map[string]string{"kustomization.yaml": "resources: [a.yaml]\nbuildMetadata: [originAnnotations]", "a.yaml": account + "a"}))
	assert.Equal(t, map[string]string{"config.kubernetes.io/origin": "path: a.yaml\n"}, b.Objects()[0].GetAnnotations())
}

func TestBadInput(t *testing.T) {
	const secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {k: hunter2}\n"
	const ciphertext = "ENC[AES256_GCM,data:hunter2,type:str]"
	for name, c := range map[string]struct{ kustomization, file, want string }{
		"unknown field":   {"resource: [a.yaml]", "", `kustomization.yaml: invalid Kustomization: json: unknown field "resource"`},
		"empty":           {"", "", "is empty"},
		"missing file":    {"resources: [gone.yaml]", "", "gone.yaml"},
		"tab":             {"resources: [a.yaml]", account + "a\n---\na:\n\tb: c", "a.yaml:7: broken YAML: a tab"},
		"alias cycle":     {"resources: [a.yaml]", account + "a\nx: &x [*x]", "over the limit"},
		"number":          {"resources: [a.yaml]", strings.Replace(secret, "hunter2", "1", 1), "a.yaml: Secret/s: stringData.k is read as a number"},
		"no name":         {"resources: [a.yaml]", strings.Replace(secret, "name: s", "", 1), "missing metadata.name"},
		"no kind":         {"resources: [a.yaml]", strings.Replace(secret, "kind: Secret", "", 1), "missing kind"},
		"bad literal":     {"secretGenerator: [{name: s, literals: [k=hunter2, hunter2]}]", "", "invalid literal source"},
		"bad env file":    {"secretGenerator: [{name: s, envs: [a.yaml]}]", "k=hunter2\xff", "a.yaml:1: this is not UTF-8"},
		"export":          {"secretGenerator: [{name: s, envs: [a.yaml]}]", "a=1\nexport k=hunter2", "a.yaml:2: a variable's name is malformed"},
		"long line":       {"secretGenerator: [{name: s, envs: [a.yaml]}]", "k=" + strings.Repeat("hunter2", 10_000), "a.yaml:1: kustomize would drop this line"},
		"second document": {"namePrefix: a\n---\nresources: [a.yaml]", "", "kustomization.yaml:3: kustomize would ignore this"},
		"repeated key":    {"resources: [a.yaml]", secret + "stringData: {}", `a.yaml:5: the key "stringData" repeats line 4`},
		"after separator": {"resources: [a.yaml]", account + "a\n--- {k: hunter2}\n", "invalid document separator"},
		"tab in patch":    {"patches: [{path: a.yaml, target: {kind: Secret}}]", "- op: add\n\tvalue: hunter2", "a.yaml:2: broken YAML: a tab"},
		"old JSON patch":  {"patchesJson6902: [{path: a.yaml, target: {name: s}}]", "[hunter2]", "decoding"},
		"patch of no one": {"patches: [{path: a.yaml}]", secret, "no matches"},
		"old patch":       {"patchesStrategicMerge: [a.yaml]", secret, "no matches"},
		"broken patch":    {"patches: [{patch: 'stringData: {k: hunter2}'}]", "", "unable to parse"},
		"var of no one":   {"vars: [{name: A, objref: {apiVersion: v1, kind: Secret, name: s}}]", "", `kustomization.yaml: the var "A": its objref matches 0 objects`},
		"var of no field": {"resources: [a.yaml]\nvars: [{name: A, objref: {apiVersion: v1, kind: Secret, name: s}, fieldref: {fieldPath: x}}]", secret, "Secret/s has no field x"},
		"var twice":       {"vars: [{name: A}, {name: A}]", "", `the var "A" is declared twice`},
		"SOPS env file":   {"secretGenerator: [{name: s, envs: [a.yaml]}]", "k=" + ciphertext, "a.yaml: the file is encrypted with SOPS"},
		"SOPS resource":   {"resources: [a.yaml]", secret + "sops:\n  mac: " + ciphertext, "a.yaml: the manifest is encrypted with SOPS"},
		"SOPS throughout": {"resources: [a.yaml]", "kind: " + ciphertext + "\nsops:\n  mac: " + ciphertext, "a.yaml: the file is encrypted with SOPS"},
		"wrong shape":     {"resources: [a.yaml]\npatches: [{target: {kind: Secret}, patch: '{kind: Secret, metadata: {name: s}, stringData: {k: {a: b}}}'}]", secret, "kind"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := manifest.Render(t.Context(), inMemory(map[string]string{"kustomization.yaml": c.kustomization, "a.yaml": c.file}), manifest.Input{})
			require.ErrorIs(t, err, manifest.ErrInvalid)
			assert.ErrorContains(t, err, c.want)
			assert.NotContains(t, err.Error(), "hunter2")
			assert.NotContains(t, err.Error(), ".davit")
		})
	}
	_, err := kustomize.Path("testdata/gone").Render(t.Context(), manifest.Input{})
	assert.ErrorContains(t, err, "testdata/gone: no such folder")
}

func TestPatchesStayInsideTheirFolder(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, fstest.MapFS{
		"app/kustomization.yaml": {Data: []byte("resources: [a.yaml]\npatchesStrategicMerge: [" + filepath.Join(dir, "outside.yaml") + "]")},
		"app/a.yaml":             {Data: []byte(account + "a")},
		"outside.yaml":           {Data: []byte(account + "a")},
	}))
	_, err := kustomize.Path(filepath.Join(dir, "app")).Render(t.Context(), manifest.Input{})
	assert.ErrorContains(t, err, "is not in or below")
}

func TestCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := kustomize.Path("testdata/base").Render(ctx, manifest.Input{})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestDetect(t *testing.T) {
	for path, want := range map[string]bool{
		"testdata/base": true, "testdata/base/kustomization.yaml": true,
		"testdata": false, "testdata/base/app.yaml": false, "testdata/kustomization.yaml": false,
	} {
		assert.Equal(t, want, kustomize.Detect(path), path)
	}
}
