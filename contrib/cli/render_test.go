package cli_test

import (
	"context"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/cli"
	"github.com/davit/davit/manifest"
)

// folder writes files, given as names and contents.
func (u user) folder(files ...string) string {
	u.t.Helper()
	dir, fsys := u.t.TempDir(), fstest.MapFS{}
	for i := 0; i < len(files); i += 2 {
		fsys[files[i]] = &fstest.MapFile{Data: []byte(files[i+1])}
	}
	require.NoError(u.t, os.CopyFS(dir, fsys))
	return dir
}

func (u user) chartOf(template string) string {
	return u.folder("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}", "templates/a.yaml", template)
}

func (u user) moduleOf(text string) string {
	return u.folder("cue.mod/module.cue", `module: "example.com/app"`, "values.cue", "package main\nvalues: {}", "timoni.cue", `package main
timoni: {apiVersion: "v1alpha1", instance: {name: string @tag(name), namespace: string @tag(namespace)}}
`+text)
}

func TestRunawayRendering(t *testing.T) {
	t.Parallel()
	u := online(t)
	const slow = `let l = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
values: x: [for a in l for b in l for c in l for d in l for e in l for f in l for g in l for h in l for i in l for j in l if a < 0 {a}]`
	loop := u.chartOf(`{{ range until 100000 }}{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}{{ end }}`)
	for _, source := range [][]string{{loop}, {u.moduleOf(slow)}, {chart, "-f", u.file("slow.cue", slow)}} {
		u.fails("--timeout gives it longer", append([]string{"install", "--timeout=500ms", "--render-cpu=1h", "web"}, source...)...)
		u.fails("--render-cpu raise the limits", append([]string{"template", "--render-cpu=200ms", "web"}, source...)...)
	}
	u.fails("may take 100 MiB", "template", "web", u.chartOf(`{{ until 2000000000 }}`), "--render-memory=100Mi")
	u.fails("at least 64Mi", "template", "web", chart, "--render-memory=512")
	assert.Equal(t, u.ok("template", "web", chart).stdout, u.ok("template", "web", chart, "--render-memory=0").stdout)
}

func TestNumbersKeepTheirTypes(t *testing.T) {
	t.Parallel()
	u := online(t)
	ints := u.chartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: ints}, data: {key: '{{ printf "%d %t %t" .Values.count (eq .Values.count 3) (gt .Values.size 0.0) }}'}}`)
	u.ok("install", "ints", ints, "--set=count=3", "--set-string=a=1", "-f", u.file("values.yaml", "size: 4"))
	u.ok("upgrade", "ints", ints, "--reuse-values", "--set=b=1")
	assert.Equal(t, "3 true true", u.live("ints", "key"))

	floats := u.moduleOf(`values: {ratio: float, either: [...number], ...}
timoni: apply: all: [{apiVersion: "v1", kind: "ConfigMap", metadata: name: "floats", data: key: "\(values.ratio) \(values.either[0])"}]`)
	u.ok("install", "floats", floats, "-f", u.file("values.yaml", "{ratio: 1.0, either: [-2.0]}"))
	u.ok("upgrade", "floats", floats, "--reuse-values", "--set-string=b=1.0")
	assert.Equal(t, "1.0 -2.0", u.live("floats", "key"))
	assert.Equal(t, "b: \"1.0\"\neither:\n- -2.0\nratio: 1.0\n", u.ok("get", "values", "floats").stdout)
}

// stream is a program's own, and panics when the command is stopped.
type stream struct {
	reading func()
	broken  chan struct{}
	once    sync.Once
}

func (s *stream) wait() {
	s.reading()
	<-s.broken
}

func (s *stream) Read([]byte) (int, error) {
	s.wait()
	return 0, io.EOF
}

func (s *stream) Write([]byte) (int, error) { return 0, s.Close() }

func (s *stream) Close() error {
	s.once.Do(func() { close(s.broken) })
	panic("the program's")
}

func TestPanicsOfTheProgramsStreamsReachIt(t *testing.T) {
	t.Parallel()
	for _, location := range []string{"-", "waits"} {
		ctx, cancel := context.WithCancel(t.Context())
		s := &stream{reading: cancel, broken: make(chan struct{})}
		cmd := cli.New(cli.WithNamedSource("waits", manifest.SourceFunc(func(context.Context, manifest.Input) (*manifest.Bundle, error) {
			s.wait()
			return nil, ctx.Err()
		})))
		cmd.SetArgs([]string{"template", "web", location})
		cmd.SetIn(s)
		if cmd.SetErr(new(strings.Builder)); location != "-" {
			cmd.SetErr(s)
		}
		assert.PanicsWithValue(t, "the program's", func() { _ = cmd.ExecuteContext(ctx) }, location)
	}
}

func TestTemplateLooksUpGivenObjects(t *testing.T) {
	t.Parallel()
	u := offline(t)
	chart := u.chartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {ip: "{{ (lookup "v1" "Service" "kube-system" "dns").spec.clusterIP }}"}}`)
	live := u.file("live.yaml", "{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Service, metadata: {name: dns, namespace: kube-system, uid: a}, spec: {clusterIP: 192.0.2.10}}]}")
	assert.Contains(t, u.ok("template", "web", chart, "--lookup", live).stdout, "ip: 192.0.2.10")
	u.fails("bad.yaml:1", "template", "web", chart, "--lookup", u.file("bad.yaml", "a word"))
}
