package compose_test

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/davit/davit/contrib/compose"
	"github.com/davit/davit/manifest"
)

type files map[string]string

func (f files) write(t testing.TB) string {
	t.Helper()
	fsys, dir := fstest.MapFS{}, t.TempDir()
	for name, text := range f {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	require.NoError(t, os.CopyFS(dir, fsys))
	return dir
}

// app is the first three lines of a file, open for more of the service's keys.
const app = "services:\n  app:\n    image: a\n"

func render(t *testing.T, src manifest.Source) *manifest.Bundle {
	t.Helper()
	b, err := manifest.Render(t.Context(), src, manifest.Input{Name: "shop"})
	require.NoError(t, err)
	return b
}

func contents(b *manifest.Bundle) []map[string]any {
	var out []map[string]any
	for _, obj := range b.Objects() {
		out = append(out, obj.Object)
	}
	return out
}

func field(t *testing.T, b *manifest.Bundle, object string, path ...string) any {
	t.Helper()
	for _, obj := range b.Objects() {
		if obj.GetKind()+"/"+obj.GetName() == object {
			value, _, err := unstructured.NestedFieldNoCopy(obj.Object, path...)
			require.NoError(t, err)
			return value
		}
	}
	require.FailNow(t, object+" is missing")
	return nil
}

func pod(t *testing.T, b *manifest.Bundle, object string) corev1.PodSpec {
	t.Helper()
	var spec corev1.PodSpec
	fields := field(t, b, object, "spec", "template", "spec").(map[string]any)
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &spec))
	return spec
}

func environment(t *testing.T, b *manifest.Bundle) map[string]string {
	t.Helper()
	vars := map[string]string{}
	for _, v := range pod(t, b, "Deployment/app").Containers[0].Env {
		vars[v.Name] = v.Value
	}
	return vars
}

func secretData(t *testing.T, b *manifest.Bundle, name string) map[string]string {
	t.Helper()
	data := map[string]string{}
	for key, value := range field(t, b, "Secret/"+name, "data").(map[string]any) {
		decoded, err := base64.StdEncoding.DecodeString(value.(string))
		require.NoError(t, err)
		data[key] = string(decoded)
	}
	return data
}

func TestConversion(t *testing.T) {
	b := render(t, compose.Path("testdata/shop"))
	assert.Equal(t, contents(render(t, manifest.Path("testdata/shop.yaml"))), contents(b))
	assert.Empty(t, b.Warnings)
	require.Len(t, b.Stages, 3)
	for i, line := range []int{35, 30, 3} {
		assert.Equal(t, manifest.Origin{File: "testdata/shop/compose.yaml", Line: line}, b.Stages[i].Objects[0].Origin)
	}
}

func TestSavedFormsReadAsTheCleanFile(t *testing.T) {
	clean := files{
		"compose.yaml": app + "    env_file: app.env\n    environment:\n      A: ${A}\n      B: |\n        ${B}\n",
		".env":         "A=grüße\nB=\"two\nlines\"\n", "app.env": "A=1\nC=3\n",
	}
	want := render(t, compose.Path(clean.write(t)))
	require.Equal(t, map[string]string{"A": "grüße", "B": "two\nlines\n"}, environment(t, want))
	for name, save := range map[string]func(string) string{
		"byte order mark":  func(s string) string { return "\uFEFF" + s },
		"joined with cat":  func(s string) string { return strings.Replace(s, "\n", "\n\uFEFF", 1) },
		"CRLF":             func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"no final newline": func(s string) string { return strings.TrimSuffix(s, "\n") },
		"export":           strings.NewReplacer("A=", "export A=", "C=", "export C=").Replace,
		"UTF-16": func(s string) string {
			out, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			require.NoError(t, err)
			return out
		},
	} {
		saved := files{}
		for file, text := range clean {
			saved[file] = save(text)
		}
		assert.Equal(t, contents(want), contents(render(t, compose.Path(saved.write(t)))), name)
	}
}

func TestVariablesAreExplicitAndNothingIsLogged(t *testing.T) {
	var logged bytes.Buffer
	logrus.SetOutput(&logged)
	t.Cleanup(func() { logrus.SetOutput(os.Stderr) })
	t.Setenv("PROCESS", "leaked")
	b := render(t, compose.Path(files{
		"compose.yaml": "version: '3'\ninclude: [more.yaml, db/compose.yaml]\n" + app + `    tty: "on"
    environment: ["A=$PROCESS", "B=${GIVEN}", "C=${X-d} ${X} ${Y:-${Z}}", "D=${FILE}", "E=$$X", "F=${GONE-d}", "G=$BOTH", PROCESS]`,
		"compose.override.yaml": "---\nservices: {app: {tty: !reset null}}\n---\n",
		"more.yaml":             "version: '3'\nservices: {more: {image: b}}",
		".env":                  "GIVEN=file\nFILE=a$NOPE${GIVEN}\nQUOTED='${A}'\nBOTH=\"$A${A}\\$A${A-d}$QUOTED\"",
		"db/compose.yaml":       "include: [deep/compose.yaml]\nservices: {db: {image: 'db:$TAG', environment: {GONE: '${GONE-d}'}}}",
		"db/.env":               "TAG=1$GONE",
		"db/deep/compose.yaml":  "services: {deep: {image: 'deep:$DEEP'}}",
		"db/deep/.env":          "DEEP=${LOST}$TAG",
	}.write(t), compose.WithEnvironment([]string{"GIVEN=given"})))
	assert.Equal(t, map[string]string{"A": "", "B": "given", "C": "d  ", "D": "agiven", "E": "$X", "F": "d", "G": "$Ad${A}"}, environment(t, b))
	assert.Equal(t, "d", pod(t, b, "Deployment/db").Containers[0].Env[0].Value)
	assert.Equal(t, "deep:1", pod(t, b, "Deployment/deep").Containers[0].Image)
	assert.Contains(t, b.Warnings, "the variable PROCESS is not set and is read as empty: set it in .env")
	assert.Contains(t, strings.Join(b.Warnings, "\n"), ".env: a value holds a $")
	assert.Empty(t, logged.String())
}

func TestOverridesIncludesAndProfiles(t *testing.T) {
	dir := files{
		"docker-compose.yml":          "include: [db/compose.yaml]\n" + app + "  debug: {image: d, profiles: [debug]}\n",
		"docker-compose.override.yml": "services: {app: {image: b, extends: {file: db/base.yaml, service: base}}}",
		"db/compose.yaml":             "services: {db: {image: c, volumes: ['./init.sql:/init.sql:ro']}}",
		"db/base.yaml":                "services: {base: {env_file: base.env}}",
		"db/base.env":                 "A=1", "db/init.sql": "select 1",
	}.write(t)
	b := render(t, compose.Path(dir))
	assert.Equal(t, []string{"b", "c"}, b.Images())
	assert.Equal(t, "select 1", field(t, b, "ConfigMap/bind-db-init-sql", "data", "init.sql"))
	assert.Equal(t, "init.sql", pod(t, b, "Deployment/db").Containers[0].VolumeMounts[0].SubPath)
	assert.Equal(t, "MQ==", field(t, b, "Secret/app-env", "data", "A"))
	assert.Equal(t, []string{"a", "c", "d"}, render(t, compose.Path(filepath.Join(dir, "docker-compose.yml"), compose.WithProfiles("debug"))).Images())
}

func TestIncludedFilesAreNamedInErrors(t *testing.T) {
	for text, want := range map[string]string{
		"services:\n  db:\n\timage: a":   "db.yaml:3: broken YAML: a tab",
		"services:\n  db:\n    build: .": "db.yaml:3: services.db.build",
	} {
		_, err := compose.Path(files{"compose.yaml": "include: [sub/db.yaml]\n" + app, "sub/db.yaml": text}.write(t)).Render(t.Context(), manifest.Input{})
		assert.ErrorContains(t, err, want)
	}
}

func TestReadAsDockerComposeDoes(t *testing.T) {
	b := render(t, compose.Path(files{
		"docker-compose.yml": app + "    environment: {Y: 1, ON: no, F: 1.5}\n    env_file: [{path: raw.env, format: raw}]\n    cpus: 0.0001\n" +
			"  job: {image: a, restart: 'on-failure:3', deploy: {mode: replicated-job}}",
		"docker-compose.yaml": "{", ".env/pyvenv.cfg": "", "raw.env": "A='$B'\nGIVEN\nUNSET\n# C=1",
	}.write(t), compose.WithEnvironment([]string{"GIVEN=g", "COMPOSE_FILE=a.yaml"})))
	assert.Equal(t, map[string]string{"Y": "1", "ON": "no", "F": "1.5"}, environment(t, b))
	assert.Equal(t, map[string]string{"A": "'$B'", "GIVEN": "g"}, secretData(t, b, "app-env"))
	assert.Equal(t, "1m", pod(t, b, "Deployment/app").Containers[0].Resources.Limits.Cpu().String())
	assert.Equal(t, int64(3), field(t, b, "Job/job", "spec", "backoffLimit"))
	assert.Equal(t, []string{"the variable COMPOSE_FILE is ignored: list the other files under include"}, b.Warnings)
}

func TestBindsLeaveSecretsOut(t *testing.T) {
	b := render(t, compose.Path(files{
		"compose.yaml": app + "    env_file: ./app/db.env\n    volumes: ['./app:/app:ro']\nsecrets: {s: {file: app/password}}",
		"app/db.env":   "A=1", "app/password": "b", "app/.env.local": "C=1", "app/index.html": "hello",
	}.write(t)))
	assert.Equal(t, map[string]any{"index.html": "hello"}, field(t, b, "ConfigMap/bind-app", "data"))
	assert.Len(t, b.Warnings, 3)
}

func TestBindsAndOptions(t *testing.T) {
	dir := files{
		"compose.yaml": app + "    ports: ['80:80']\n    volumes: ['./data:/a', './data/:/b', './bin:/bin:ro', '../up:/c']\n" +
			"  agent: {image: a, deploy: {mode: global}, volumes: ['./data:/a']}\n",
		"bin/run": "\xff", "bin/.env": "A=1",
	}.write(t)
	require.NoError(t, os.Chmod(filepath.Join(dir, "bin", "run"), 0o700))
	b := render(t, compose.Path(dir, compose.WithClaimSize(resource.MustParse("5Gi")), compose.WithServiceType(corev1.ServiceTypeNodePort)))
	assert.Equal(t, "5Gi", field(t, b, "PersistentVolumeClaim/bind-data", "spec", "resources", "requests", "storage"))
	assert.Equal(t, "NodePort", field(t, b, "Service/app-published", "spec", "type"))
	assert.Equal(t, map[string]any{"run": "/w=="}, field(t, b, "ConfigMap/bind-bin", "binaryData"))
	assert.Nil(t, field(t, b, "ConfigMap/bind-bin", "data"))
	volumes := pod(t, b, "Deployment/app").Volumes
	require.Len(t, volumes, 3)
	assert.Equal(t, pod(t, b, "DaemonSet/agent").Volumes[0], volumes[0])
	assert.Equal(t, int32(0o755), *volumes[1].ConfigMap.Items[0].Mode)
	assert.Equal(t, "bind-up-up", volumes[2].PersistentVolumeClaim.ClaimName)
	for _, want := range []string{"holds no file of the project", "several pods mount the claim bind-data", "bin/.env is left out"} {
		assert.Contains(t, strings.Join(b.Warnings, "\n"), want)
	}

	require.NoError(t, os.Symlink(filepath.Join(files{"x": "outside"}.write(t), "x"), filepath.Join(dir, "bin", "link")))
	_, err := compose.Path(dir).Render(t.Context(), manifest.Input{})
	assert.ErrorContains(t, err, "escapes")
}

func TestNothingIsDroppedInSilence(t *testing.T) {
	for keys, want := range map[string]string{
		"build: .":             "compose.yaml:4: services.app.build: nothing is built",
		"ulimits: {nofile: 1}": "compose.yaml:4: services.app.ulimits: has no equivalent",
		"init: true":           "services.app.init",
		"deploy: {placement: {constraints: [a]}}":  "services.app.deploy.placement",
		"deploy: {resources: {limits: {pids: 1}}}": "services.app.deploy.resources.limits.pids",
		"networks: {default: {ipv4_address: x}}":   "services.app.networks.default.ipv4_address",
		"networks: [b]\nnetworks: {b: }":           "compose.yaml:5: networks.b: is ignored",
		"tty: true\nvolumes: {v: {driver: nfs}}":   "volumes.v.driver",
		"user: postgres":                           `services.app.user: "postgres" is ignored`,
		"restart: on-failure":                      "services.app.restart",
		"network_mode: none":                       "services.app.network_mode",
		"container_name: my_app":                   `"my_app" cannot name a Service`,
		"ports: ['127.0.0.1:80:80']":               "the host address 127.0.0.1 is ignored",
		"volumes: [/cache]":                        "/cache has no name",
		"volumes: ['./compose.yaml:/c']":           "which is read-only",
		"extra_hosts: ['h:host-gateway']":          "services.app.extra_hosts",
		"healthcheck: {interval: 1s}":              "services.app.healthcheck",
		"labels: {'a b': c}":                       "services.app.labels",
		"pull_policy: daily":                       "services.app.pull_policy",
		"command: []":                              "services.app.command",
	} {
		warnings := render(t, compose.Path(files{"compose.yaml": app + "    " + keys + "\nx-note: extensions are not keys"}.write(t))).Warnings
		if assert.Len(t, warnings, 1, keys) {
			assert.Contains(t, warnings[0], want)
		}
	}
}

func TestBadInput(t *testing.T) {
	for _, c := range []struct{ compose, env, want string }{
		{"services: {my_db: {image: a}}", "", `compose.yaml:1: services.my_db: other services cannot reach this name in Kubernetes: rename it`},
		{app + "  b:\n    build: .", "", "compose.yaml:5: services.b.build: a cluster cannot build: build and push"},
		{app + "    volumes: ['/etc:/etc']", "", "compose.yaml:4: services.app.volumes: /etc is a path on the host"},
		{app + "    volumes: ['~/x:/x']", "", "is a path on the host"},
		{app + "    volumes: ['./large:/x']", "", "over the limit of 1 MiB"},
		{app + "    volumes: ['v:/x']", "", "with a source of two letters or more"},
		{app + "    volumes: ['data:/x']", "", "undefined volume data: declare it under the top-level key volumes"},
		{app + "    volumes: ['a_b:/x', 'a-b:/y']\nvolumes: {a_b: , a-b: }", "", `would both be the PersistentVolumeClaim "a-b": rename one`},
		{app + "    ports: ['80:80']\n  app-published: {image: a}", "", `would both be the Service "app-published"`},
		{app + "    ports: ['80:80', '80:81']", "", "80 is published twice"},
		{app + "    expose: [http]", "", "is no port"},
		{app + "    imagee: b", "", "compose.yaml:4: services.app.imagee is not a key of Compose: check the spelling"},
		{app + "    depends_on: [app]", "", "compose.yaml:4: services.app.depends_on: app -> app is a cycle"},
		{app + "    depends_on: [b]", "", `compose.yaml:2: service "app" depends on undefined service`},
		{app + "include: [{path: [.env, compose.yaml]}]", "", "compose.yaml:4: including"},
		{app + "    environment:\n      VERSION: 1.10", "", `compose.yaml:5: environment: "VERSION" is read as a number`},
		{"x-a: &a {UMASK: 022}\n" + app + "    environment: {<<: *a}", "", `compose.yaml:1: environment: "UMASK" is read as a number`},
		{app + "    labels: {since: 2024-01-31}", "", `labels: "since" is read as a number or a date`},
		{app + "    scale: 4294967297", "", "4294967297 is out of range"},
		{app + "    env_file: .env", "hunter2é=", "cannot be a key of a Secret"},
		{app + "    env_file: .env", "A=ENC[AES256_GCM,data:hunter2,type:str]\nsops_version=3.9.0", ".env: the file is encrypted with SOPS"},
		{app + "sops:\n  mac: ENC[AES256_GCM,data:hunter2,type:str]", "", "compose.yaml: the file is encrypted with SOPS"},
		{"- a", "", "compose.yaml:1: this is no Compose file"},
		{app + "    env_file: gone.env", "", "gone.env: no such file"},
		{app + "    secrets: [s]\nsecrets: {s: {environment: S}}", "", "the variable S is not set"},
		{app + "    command: ${C:?}", "", "required variable C is missing a value: set it in .env"},
		{app + "    command: hunter2${", "", "services.app.command: write $$"},
		{app + "volumes: {v: {external: {name: w}}}", "", "write external: true, with name beside it"},
		{app + "\tuser: a", "", "compose.yaml:4: broken YAML: a tab"},
		{app + "    image: b", "", `compose.yaml:4: the key "image" repeats line 3`},
		{app + "    ports: 80", "", "ports"},
		{"services: [a]", "", "services"},
		{"services: {}", "", "no service to run"},
		{"", "", "empty"},
		{app, "A=1\nB='hunter2\nC=3\nD=4", ".env:2: unterminated quoted value: close the quote"},
		{app, "A=1\n!B=hunter2", ".env:2: a variable's name is malformed"},
		{app, "A=1\nB=hunter2${", ".env:2: a $ starts no variable"},
		{app, "A=1\nB=${C:?}", ".env:2: required variable C"},
		{app, "A=1\nset B=hunter2", ".env:2: a variable's name is malformed"},
		{app, "A=1\nB=hunter2\xe9", ".env:2: this is not UTF-8"},
	} {
		dir := files{"compose.yaml": c.compose, ".env": c.env, "large": strings.Repeat("x", 1<<20+1)}.write(t)
		_, err := compose.Path(dir).Render(t.Context(), manifest.Input{})
		if assert.ErrorIs(t, err, manifest.ErrInvalid, c.want) {
			assert.ErrorContains(t, err, c.want)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestDetect(t *testing.T) {
	dir := files{
		"stack.yml": "\uFEFF" + app, "object.yaml": "kind: Mesh\nservices: []", "values.yaml": "a: {services: b}",
		"broken.yaml": "{", "project/Docker-Compose.YML": "",
	}.write(t)
	for name, want := range map[string]bool{
		"stack.yml": true, "project": true, ".": false, "object.yaml": false, "values.yaml": false, "broken.yaml": false, "gone": false,
	} {
		assert.Equal(t, want, compose.Detect(filepath.Join(dir, name)), name)
	}
}
