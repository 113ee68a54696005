package helm_test

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/contrib/internal/testregistry"
	"github.com/davit/davit/contrib/isolate"
	"github.com/davit/davit/manifest"
)

// part returns a chart whose ConfigMap is named for the chart and its version.
func part(name, version string, dependencies ...string) fstest.MapFS {
	return chartFS(version,
		"Chart.yaml", fmt.Sprintf("apiVersion: v2\nname: %s\nversion: %s\ndependencies: [%s]\n", name, version, strings.Join(dependencies, ", ")),
		"templates/config.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Chart.Name }}-{{ .Chart.Version }}'}}")
}

func dependency(name, version, repository string, more ...string) string {
	return fmt.Sprintf("{name: %s, version: %q, repository: %q, %s}", name, version, repository, strings.Join(more, ", "))
}

func folder(t *testing.T, dir string, files fs.FS) string {
	t.Helper()
	require.NoError(t, os.RemoveAll(dir))
	require.NoError(t, os.CopyFS(dir, files))
	return dir
}

func write(t *testing.T, file string, data []byte) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(t, os.WriteFile(file, data, 0o600))
	return file
}

func partsOf(t *testing.T, src manifest.Source) (names []string) {
	t.Helper()
	for _, obj := range render(t, src, input(nil)).Objects() {
		names = append(names, obj.GetName())
	}
	return names
}

func listing(t *testing.T, dir string) (names []string) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	}))
	return names
}

// chartServer is a repository that counts its requests.
type chartServer struct {
	*httptest.Server
	dir string
	// admit, if set, sees each request first.
	admit func(*http.Request) bool

	mu       sync.Mutex
	requests map[string]int
}

// newChartServer returns a server that has yet to be started.
func newChartServer(t *testing.T) *chartServer {
	s := &chartServer{dir: t.TempDir(), requests: map[string]int{}}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests[path.Base(r.URL.Path)]++
		s.mu.Unlock()
		if s.admit != nil && !s.admit(r) {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.FileServer(http.Dir(s.dir)).ServeHTTP(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *chartServer) add(t *testing.T, name, version string, dependencies ...string) string {
	t.Helper()
	return write(t, filepath.Join(s.dir, name+"-"+version+".tgz"), testregistry.Pack(t, part(name, version, dependencies...), name))
}

func (s *chartServer) index(t *testing.T) {
	t.Helper()
	output(t, helmCommand(t)("repo", "index", s.dir))
}

// served returns the requests since it was last called.
func (s *chartServer) served() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := s.requests
	s.requests = map[string]int{}
	return requests
}

func configIn(dir string) (helm.Config, []string) {
	c := helm.Config{RepositoryFile: filepath.Join(dir, "repositories.yaml"), RegistryFile: filepath.Join(dir, "logins.json")}
	return c, []string{"HELM_REPOSITORY_CONFIG=" + c.RepositoryFile, "HELM_REGISTRY_CONFIG=" + c.RegistryFile}
}

func TestDependenciesAreThoseThatHelmLocked(t *testing.T) {
	t.Parallel()
	registry, server, root := testregistry.Start(t), newChartServer(t), t.TempDir()
	server.Start()
	config, environment := configIn(t.TempDir())
	command := helmCommand(t, environment...)
	old := server.add(t, "db", "1.0.0")
	server.add(t, "db", "1.1.0")
	server.add(t, "db", "2.0.0")
	server.add(t, "queue", "1.0.0")
	server.index(t)
	output(t, command("repo", "add", "ours", server.URL))
	output(t, command("registry", "login", registry.Host, "--plain-http", "-u", testregistry.Username, "-p", testregistry.Password))
	push := func(version string) {
		registry.Push(t, "charts/cache", testregistry.Artifact{
			ConfigType: "application/vnd.cncf.helm.config.v1+json", LayerType: "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
			Layers: [][]byte{testregistry.Pack(t, part("cache", version), "cache")},
		}, version)
	}
	push("1.0.0")
	folder(t, filepath.Join(root, "common"), part("common", "0.1.0"))
	app := folder(t, filepath.Join(root, "app"), part("app", "1.0.0",
		dependency("db", ">=1 <2", server.URL, "tags: [data]", "import-values: [{child: a, parent: b}]"),
		dependency("db", "^1", server.URL, "alias: replica"), dependency("db", "^2", server.URL, "alias: next"),
		dependency("queue", "1.x", "@ours"), dependency("cache", "^1", "oci://"+registry.Host+"/charts"), dependency("common", "*", "file://../common")))
	output(t, command("dependency", "update", app, "--plain-http"))
	want, _, err := manifest.Parse("helm", output(t, command("template", "web", app)))
	require.NoError(t, err)
	require.Len(t, want, 7)
	require.NoError(t, os.RemoveAll(filepath.Join(app, "charts")))
	server.add(t, "db", "1.2.0")
	server.index(t)
	push("1.1.0")

	cache, before := t.TempDir(), listing(t, root)
	chart := func(more ...helm.Option) manifest.Source {
		return helm.Chart(app, append(more, helm.WithDependencyUpdate(true), helm.WithConfig(config), helm.WithPlainHTTP(true), helm.WithCache(cache))...)
	}
	server.served()
	assert.Equal(t, contents(want), contents(render(t, chart(), input(nil)).Objects()))
	assert.Equal(t, map[string]int{"index.yaml": 1, "db-1.1.0.tgz": 1, "db-2.0.0.tgz": 1, "queue-1.0.0.tgz": 1}, server.served())
	assert.Equal(t, before, listing(t, root))

	assert.Equal(t, contents(want), contents(render(t, chart(helm.WithIsolation(isolate.Limits{})), input(nil)).Objects()))
	assert.Equal(t, map[string]int{"index.yaml": 1}, server.served())
	cached := listing(t, cache)[1:]
	require.Len(t, cached, 4, "with the registry's")
	for _, file := range cached {
		write(t, file, []byte("damaged"))
	}
	assert.Equal(t, contents(want), contents(render(t, chart(), input(nil)).Objects()))

	// What charts/ has is used if the lock names it, and otherwise replaced.
	for _, file := range []string{old, filepath.Join(server.dir, "queue-1.0.0.tgz")} {
		require.NoError(t, os.Rename(file, write(t, filepath.Join(app, "charts", filepath.Base(file)), nil)))
	}
	cache = ""
	assert.Equal(t, contents(want), contents(render(t, chart(), input(nil)).Objects()))

	metadata, err := os.ReadFile(filepath.Join(app, "Chart.yaml"))
	require.NoError(t, err)
	server.served()
	for from, to := range map[string]string{"1.x": "1.0.x", "alias: next": "alias: later", "[{name: db": "[{name: more}, {name: db", "../common": "../other"} {
		write(t, filepath.Join(app, "Chart.yaml"), []byte(strings.Replace(string(metadata), from, to, 1)))
		err := renderError(t, chart(), nil)
		assert.ErrorContains(t, err, "Chart.lock is stale", to)
		assert.ErrorIs(t, err, manifest.ErrInvalid)
	}
	assert.Empty(t, server.served())

	write(t, filepath.Join(app, "Chart.yaml"), metadata)
	require.NoError(t, os.Remove(filepath.Join(app, "Chart.lock")))
	require.NoError(t, os.Remove(filepath.Join(app, "charts", filepath.Base(old))))
	assert.ElementsMatch(t, []string{"app-1.0.0", "db-1.2.0", "replica-1.2.0", "next-2.0.0", "queue-1.0.0", "cache-1.1.0", "common-0.1.0"}, partsOf(t, chart()))
}

func TestRequirementsOfAnOldChart(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	folder(t, filepath.Join(root, "common"), part("common", "0.1.0"))
	app := folder(t, filepath.Join(root, "app"), chartFS("1.0.0", "Chart.yaml", "{apiVersion: v1, name: app, version: 1.0.0}",
		"requirements.yaml", "dependencies: ["+dependency("common", "*", "file://../common")+"]"))
	output(t, helmCommand(t)("dependency", "update", app))
	require.NoError(t, os.RemoveAll(filepath.Join(app, "charts")))
	update := helm.WithDependencyUpdate(true)
	assert.ElementsMatch(t, []string{"app", "common-0.1.0"}, partsOf(t, helm.Chart(app, update)))

	folder(t, filepath.Join(root, "common"), part("common", "0.2.0"))
	assert.ErrorContains(t, renderError(t, helm.Chart(app, update), nil), `no version meets "0.1.0"`)
	write(t, filepath.Join(app, "requirements.yaml"), []byte("dependencies: ["+dependency("common", "0.2.0", "file://../common")+"]"))
	assert.ErrorContains(t, renderError(t, helm.Chart(app, update), nil), "requirements.lock is stale")
}

func TestNestedDependenciesAreFetchedAtOnce(t *testing.T) {
	t.Parallel()
	server, root := newChartServer(t), t.TempDir()
	// Neither of two archives is served until the other is asked for.
	asked := map[string]chan struct{}{"/left-1.0.0.tgz": make(chan struct{}), "/right-1.0.0.tgz": make(chan struct{})}
	var announced sync.Map
	server.admit = func(r *http.Request) bool {
		if _, again := announced.LoadOrStore(r.URL.Path, true); again || asked[r.URL.Path] == nil {
			return true
		}
		close(asked[r.URL.Path])
		for _, each := range asked {
			select {
			case <-each:
			case <-r.Context().Done():
				t.Error("the downloads are made in turn")
			}
		}
		return true
	}
	server.Start()
	remote := func(name string) string { return dependency(name, "1.0.0", server.URL) }
	server.add(t, "left", "1.0.0", remote("deep"))
	for _, name := range []string{"right", "deep", "inner"} {
		server.add(t, name, "1.0.0")
	}
	server.index(t)
	app := folder(t, filepath.Join(root, "app"), part("app", "1.0.0", remote("left"), dependency("lib", "1.0.0", "file://../libs/lib"), "{name: own, version: 1.0.0}"))
	folder(t, filepath.Join(app, "charts", "own"), part("own", "1.0.0", dependency("near", "1.0.0", "file://../../../near")))
	write(t, filepath.Join(app, "charts", "packed.tgz"), testregistry.Pack(t, part("packed", "1.0.0", remote("inner")), "packed"))
	folder(t, filepath.Join(root, "libs", "lib"), part("lib", "1.0.0", remote("right"), dependency("base", "1.0.0", "file://../base")))
	folder(t, filepath.Join(root, "libs", "base"), part("base", "1.0.0"))
	folder(t, filepath.Join(root, "near"), part("near", "1.0.0"))

	var want []string
	for name := range strings.FieldsSeq("app left deep lib right base own near packed inner") {
		want = append(want, name+"-1.0.0")
	}
	assert.ElementsMatch(t, want, partsOf(t, helm.Chart(app, helm.WithDependencyUpdate(true))))
	assert.ElementsMatch(t, want, partsOf(t, helm.FS(os.DirFS(root), "app", helm.WithDependencyUpdate(true))))
	server.served()
	assert.ErrorContains(t, renderError(t, helm.Chart(app), nil), "left, lib, which charts/ lacks")
	assert.Empty(t, server.served())
}

type panicking struct{}

func (panicking) RoundTrip(*http.Request) (*http.Response, error) { panic(assert.AnError) }

func TestDependenciesThatCannotBeFetched(t *testing.T) {
	t.Parallel()
	server, root := newChartServer(t), t.TempDir()
	server.Start()
	local := folder(t, filepath.Join(root, "local"), part("local", "1.0.0"))
	server.add(t, "loop", "1.0.0", dependency("loop", "1.0.0", server.URL))
	server.add(t, "nosy", "1.0.0", dependency("local", "1.0.0", "file://"+local))
	altered := server.add(t, "altered", "1.0.0")
	server.index(t)
	other := testregistry.Pack(t, part("altered", "1.0.1"), "altered")
	write(t, altered, other)
	var many []string
	for i := range 501 {
		many = append(many, dependency(fmt.Sprint("d", i), "1.0.0", server.URL))
	}
	cache := t.TempDir()
	chart := func(dependencies string, more ...helm.Option) manifest.Source {
		app := folder(t, filepath.Join(root, "app"), part("app", "1.0.0", dependencies))
		return helm.Chart(app, append(more, helm.WithDependencyUpdate(true), helm.WithCache(cache))...)
	}
	for dependencies, want := range map[string]string{
		dependency("loop", "1.0.0", server.URL):         "dependency loop: dependency loop: it depends on itself",
		dependency("app", "1.0.0", "file://."):          "it depends on itself",
		dependency("nosy", "1.0.0", server.URL):         "only a chart in a folder may name local files",
		dependency("altered", "1.0.0", server.URL):      "but the repository's index says",
		dependency("absent", "1.0.0", server.URL):       "dependency absent: repository " + server.URL + ": no chart of that name",
		dependency("loop", "^2", server.URL):            `no version meets "^2"`,
		dependency("other", "1.0.0", "file://../local"): "is named local",
		dependency("other", "1.0.0", "file://../none"):  filepath.Join(root, "none"),
		dependency("db", "1.0.0", "@ours"):              `repository "ours" has no URL`,
		dependency("db", "1.0.0", "stable"):             "not an http:// or https:// URL",
		dependency("db", "1.0.0", ""):                   "has no repository",
		strings.Join(many, ", "):                        "over the limit of 500 dependencies",
	} {
		assert.ErrorContains(t, renderError(t, chart(dependencies), nil), want)
	}
	assert.NoFileExists(t, filepath.Join(cache, fmt.Sprintf("sha256-%x", sha256.Sum256(other))))
	assert.PanicsWithValue(t, assert.AnError, func() {
		_, _ = chart(dependency("loop", "1.0.0", server.URL), helm.WithTransport(panicking{})).Render(t.Context(), input(nil))
	})
}
