package helm_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/contrib/internal/testregistry"
	"github.com/davit/davit/manifest"
)

// publish writes an archive for each version that the tests choose from, and returns their folder.
func publish(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for _, version := range []string{"1.2.0", "1.10.0+build.7", "2.0.0", "3.0.0-rc.1"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "app-"+version+".tgz"), testregistry.Pack(t, chartFS(version), "app"), 0o600))
	}
	return dir
}

func checkVersions(t *testing.T, location string, access ...helm.Option) {
	t.Helper()
	chart := func(version string, prereleases bool) manifest.Source {
		return helm.Chart(location, append([]helm.Option{helm.WithVersion(version), helm.WithPrereleases(prereleases)}, access...)...)
	}
	for _, c := range []struct {
		version     string
		prereleases bool
		want        string
	}{
		{"", false, "2.0.0"}, {"", true, "3.0.0-rc.1"}, {"^1", false, "1.10.0+build.7"}, {"1.2.0", true, "1.2.0"},
		{"v1.2.0", false, "1.2.0"}, {"1.10.0", false, "1.10.0+build.7"}, {"1.10.0+build.7", false, "1.10.0+build.7"},
		{"3.0.0-rc.1", false, "3.0.0-rc.1"}, {">2.5", true, "3.0.0-rc.1"},
	} {
		info := render(t, chart(c.version, c.prereleases), input(nil)).Info
		assert.Equal(t, c.want, info.Version, c)
		assert.Regexp(t, "^sha256:[0-9a-f]{64}$", info.Digest)
	}
	assert.ErrorContains(t, renderError(t, chart(">2.5", false), nil), "a pre-release does")
	assert.ErrorContains(t, renderError(t, chart("9.0.0", false), nil), `no version meets "9.0.0" (found 3.0.0-rc.1, 2.0.0`)
	assert.ErrorIs(t, renderError(t, chart("newest", false), nil), manifest.ErrInvalid)
}

// It is not parallel, because it sets DOCKER_CONFIG.
func TestRegistry(t *testing.T) {
	registry, command := testregistry.Start(t), helmCommand(t)
	archives, err := filepath.Glob(filepath.Join(publish(t), "*.tgz"))
	require.NoError(t, err)
	for _, archive := range archives {
		output(t, command("push", archive, "oci://"+registry.Host+"/charts", "--plain-http",
			"--username", testregistry.Username, "--password", testregistry.Password))
	}
	location := "oci://" + registry.Host + "/charts/app"
	plain, login := helm.WithPlainHTTP(true), helm.WithCredentials(testregistry.Username, testregistry.Password)

	t.Setenv("DOCKER_CONFIG", t.TempDir())
	assert.ErrorContains(t, renderError(t, helm.Chart(location, plain), nil), "docker login")
	assert.ErrorContains(t, renderError(t, helm.Chart(location, login), nil), "plain HTTP")

	t.Setenv("DOCKER_CONFIG", registry.DockerConfig(t, "outdated"))
	checkVersions(t, location, plain, login)

	t.Setenv("DOCKER_CONFIG", registry.DockerConfig(t, testregistry.Password))
	tagged := render(t, helm.Chart(location+":1.2.0", plain), input(nil)).Info
	assert.Equal(t, "1.2.0", tagged.Version)
	assert.Equal(t, tagged, render(t, helm.Chart(location+"@"+tagged.Digest, plain), input(nil)).Info)
	assert.Equal(t, "2.0.0", render(t, helm.Chart("app", helm.WithRepository("oci://"+registry.Host+"/charts"), plain), input(nil)).Info.Version)
	assert.ErrorContains(t, renderError(t, helm.Chart(location+":1.2.0", plain, helm.WithVersion("2.0.0")), nil), "no version meets")
	for _, src := range []manifest.Source{
		helm.Chart(location, plain, helm.WithCredentials(testregistry.Username, "hunter2")),
		helm.Chart("oci://tester:hunter2@"+registry.Host+"/charts/app", plain),
	} {
		err := renderError(t, src, nil)
		assert.ErrorContains(t, err, "credentials")
		assert.NotContains(t, err.Error(), "hunter2")
	}

	registry.Push(t, "other", testregistry.Artifact{ConfigType: "application/vnd.timoni.config.v1+json"}, "latest")
	other := "oci://" + registry.Host + "/other"
	for where, want := range map[string]bool{location: true, location + ":1.2.0": true, other: false} {
		got, err := helm.DetectOCI(t.Context(), where, plain)
		require.NoError(t, err)
		assert.Equal(t, want, got, where)
	}
	_, err = helm.DetectOCI(t.Context(), other+"-absent", plain)
	assert.ErrorContains(t, err, "other-absent")
	assert.ErrorContains(t, renderError(t, helm.Chart(other+":latest", plain), nil), "is not a chart")
}

func TestRepository(t *testing.T) {
	t.Parallel()
	dir := publish(t)
	output(t, helmCommand(t)("repo", "index", dir))
	var requests atomic.Int64
	files := http.StripPrefix("/stable", http.FileServer(http.Dir(dir)))
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch user, password, _ := r.BasicAuth(); {
		case requests.Add(1) == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case user != "tester" || password != "hunter2":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			files.ServeHTTP(w, r)
		}
	}))
	defer server.Close()
	repo, login, trust := helm.WithRepository(server.URL+"/stable"), helm.WithCredentials("tester", "hunter2"), helm.WithTransport(server.Client().Transport)

	checkVersions(t, "app", repo, login, trust)
	assert.ErrorContains(t, renderError(t, helm.Chart("app", repo, trust), nil), "401 Unauthorized")
	assert.ErrorContains(t, renderError(t, helm.Chart("absent", repo, login, trust), nil), "no chart of that name")

	withPassword := strings.Replace(server.URL, "://", "://tester:hunter2@", 1) + "/stable"
	assert.Equal(t, "1.2.0", render(t, helm.Chart(withPassword+"/app-1.2.0.tgz", trust), input(nil)).Info.Version)
	err := renderError(t, helm.Chart(withPassword+"/absent.tgz?token=hunter2", trust), nil)
	assert.ErrorContains(t, err, "404")
	assert.NotContains(t, err.Error(), "hunter2")

	src := helm.Chart("app", repo, login, trust)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = src.Render(cancelled, input(nil))
	require.ErrorIs(t, err, context.Canceled)
	before := requests.Load()
	render(t, src, input(nil))
	render(t, src, input(nil))
	assert.Equal(t, int64(2), requests.Load()-before, "the index and the archive, once")
}

func TestRepositoryThatPointsElsewhere(t *testing.T) {
	t.Parallel()
	archive := testregistry.Pack(t, chartFS("1.0.0"), "app")
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Empty(t, r.Header.Get("Authorization"))
		assert.Empty(t, r.Referer())
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(archive)
	}))
	defer mirror.Close()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/index.yaml" {
			http.Redirect(w, r, mirror.URL, http.StatusFound)
			return
		}
		_, _ = fmt.Fprintf(w, `entries:
  direct: [{version: 1.0.0, urls: [%q], digest: "%x"}]
  redirected: [{version: 1.0.0, urls: [app.tgz]}]
  altered: [{version: 1.0.0, urls: [app.tgz], digest: "%x"}]`, mirror.URL, sha256.Sum256(archive), sha256.Sum256(nil))
	}))
	defer server.Close()
	opts := []helm.Option{helm.WithRepository(server.URL), helm.WithCredentials("tester", "hunter2")}

	render(t, helm.Chart("direct", opts...), input(nil))
	render(t, helm.Chart("redirected", opts...), input(nil))
	assert.ErrorContains(t, renderError(t, helm.Chart("altered", opts...), nil), "but the repository's index says")
}

func TestMalformedAddressesHideThePassword(t *testing.T) {
	t.Parallel()
	nowhere := helm.WithTransport(refuseAll{t})
	for _, src := range []manifest.Source{
		helm.Chart("https://me:x/hunter2@host/app.tgz", nowhere), helm.Chart("https://me:hunter2?x@host/app.tgz", nowhere),
		helm.Chart("https://me:x@hunter2/x@host/app.tgz", nowhere), helm.Chart("htps://me:hunter2@host/app.tgz", nowhere),
		helm.Chart("oci://me:x/hunter2@host/app", nowhere), helm.Chart("app", helm.WithRepository("me:hunter2@host"), nowhere),
	} {
		assert.NotContains(t, renderError(t, src, nil).Error(), "hunter2")
	}
}

type refuseAll struct{ t *testing.T }

func (r refuseAll) RoundTrip(req *http.Request) (*http.Response, error) {
	r.t.Errorf("a request for %s", req.URL)
	return nil, os.ErrPermission
}

func TestPackedSubChartAndRemoteSchema(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = w.Write([]byte(`{"required": ["host"]}`))
	}))
	defer server.Close()
	sub := chartFS("1.0.0", "values.schema.json", fmt.Sprintf(`{"$ref": %q}`, server.URL))
	src := helm.FS(chartFS("1.0.0", "Chart.yaml", "{apiVersion: v2, name: parent, version: 1.0.0}",
		"templates/config.yaml", "", "charts/app-1.0.0.tgz", string(testregistry.Pack(t, sub, "app"))), ".")

	assert.ErrorContains(t, renderError(t, src, nil), "app: missing property 'host'")
	objects := render(t, src, input(manifest.Values{"app": manifest.Values{"host": "a"}})).Objects()
	require.Len(t, objects, 1)
	assert.Equal(t, "parent/charts/app/templates/config.yaml", objects[0].Origin.File)
	assert.Equal(t, int64(1), requests.Load())
}

func TestChartBehindAnIndex(t *testing.T) {
	t.Parallel()
	registry := testregistry.Start(t)
	chart := registry.Push(t, "app", testregistry.Artifact{
		ConfigType: "application/vnd.cncf.helm.config.v1+json", LayerType: "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
		Layers: [][]byte{testregistry.Pack(t, chartFS("1.0.0"), "app")},
	})
	image := registry.Push(t, "app", testregistry.Artifact{ConfigType: "application/vnd.oci.image.config.v1+json"})
	index := registry.PushIndex(t, "app", "1.0.0", image, chart)
	nested := registry.PushIndex(t, "app", "nested", image, index)
	registry.PushIndex(t, "app", "images", image)
	location := "oci://" + registry.Host + "/app"
	opts := []helm.Option{helm.WithPlainHTTP(true), helm.WithCredentials(testregistry.Username, testregistry.Password)}

	for reference, digest := range map[string]string{"": index, ":1.0.0": index, "@" + index: index, ":nested": nested} {
		isChart, err := helm.DetectOCI(t.Context(), location+reference, opts...)
		require.NoError(t, err)
		assert.True(t, isChart, reference)
		assert.Equal(t, manifest.Info{Name: "app", Version: "1.0.0", Digest: digest}, render(t, helm.Chart(location+reference, opts...), input(nil)).Info)
	}
	assert.ErrorContains(t, renderError(t, helm.Chart(location+":images", opts...), nil), "not a chart: it is an index that holds none")

	// Each request fails once: its connection is refused, or its reply breaks off with an error that nobody knows.
	for _, failure := range []flaky{{refuse: true}, {}} {
		failure.failed = map[string]bool{}
		render(t, helm.Chart(location+":1.0.0", append(opts, helm.WithTransport(failure))...), input(nil))
	}
}

type flaky struct {
	refuse bool
	failed map[string]bool
}

func (f flaky) RoundTrip(req *http.Request) (*http.Response, error) {
	first := !f.failed[req.URL.Path]
	if f.failed[req.URL.Path] = true; first && f.refuse {
		return nil, syscall.ECONNREFUSED
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err == nil && first {
		_ = resp.Body.Close()
		resp.Body = io.NopCloser(iotest.ErrReader(os.ErrClosed))
	}
	return resp, err
}

func TestRepositorySurvivesAFailedAttempt(t *testing.T) {
	t.Parallel()
	dir := publish(t)
	output(t, helmCommand(t)("repo", "index", dir))
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer server.Close()
	for _, refuse := range []bool{true, false} {
		render(t, helm.Chart("app", helm.WithRepository(server.URL), helm.WithTransport(flaky{refuse, map[string]bool{}})), input(nil))
	}
}
