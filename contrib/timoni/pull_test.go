package timoni_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/internal/testregistry"
	"github.com/davit/davit/contrib/timoni"
	"github.com/davit/davit/manifest"
)

// artifact lays the test module out as Timoni does: the vendored schemas in one layer, the rest in another.
func artifact(t *testing.T, version string) testregistry.Artifact {
	t.Helper()
	own := t.TempDir()
	require.NoError(t, os.CopyFS(own, os.DirFS(shop)))
	require.NoError(t, os.RemoveAll(filepath.Join(own, "cue.mod", "pkg")))
	return testregistry.Artifact{
		ConfigType:  "application/vnd.timoni.config.v1+json",
		LayerType:   "application/vnd.timoni.content.v1.tar+gzip",
		Layers:      [][]byte{testregistry.Pack(t, os.DirFS(shop+"/cue.mod/pkg"), "cue.mod/pkg"), testregistry.Pack(t, os.DirFS(own), "")},
		Annotations: map[string]string{"org.opencontainers.image.version": version},
	}
}

type layerCounter struct{ n int }

func (c *layerCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	if strings.Contains(req.URL.Path, "/blobs/") {
		c.n++
	}
	return http.DefaultTransport.RoundTrip(req)
}

// It is not parallel, because it sets DOCKER_CONFIG.
func TestRegistry(t *testing.T) {
	registry := testregistry.Start(t)
	old := manifest.Info{Name: "example.com/shop", Version: "1.0.0", Digest: registry.Push(t, "shop", artifact(t, "1.0.0"), "1.0.0")}
	latest := manifest.Info{Name: "example.com/shop", Version: "1.1.0", Digest: registry.Push(t, "shop", artifact(t, "1.1.0"), "1.1.0", "latest")}
	module := func(name string, opts ...timoni.Option) manifest.Source {
		return timoni.Module("oci://"+registry.Host+"/"+name, append(opts, timoni.WithPlainHTTP(true))...)
	}

	t.Setenv("DOCKER_CONFIG", registry.DockerConfig(t, "outdated"))
	assert.ErrorContains(t, renderError(t, module("shop"), nil), "not authorized")
	pulled := render(t, module("shop", timoni.WithCredentials(testregistry.Username, testregistry.Password)), nil)
	assert.Equal(t, latest, pulled.Info)
	assert.Equal(t, render(t, timoni.Module(shop, timoni.WithVersion("1.1.0")), nil).Stages, pulled.Stages)

	t.Setenv("DOCKER_CONFIG", registry.DockerConfig(t, testregistry.Password))
	indexed := old
	indexed.Digest = registry.PushIndex(t, "shop", "index", registry.Push(t, "shop", testregistry.Artifact{ConfigType: "application/x.other"}), old.Digest)
	assert.Equal(t, indexed, render(t, module("shop:index", timoni.WithDigest(indexed.Digest)), nil).Info)
	for _, src := range []manifest.Source{
		module("shop:1.0.0"), module("shop@" + old.Digest), module("shop", timoni.WithVersion("@"+old.Digest)),
		module("shop", timoni.WithVersion("1.0.0"), timoni.WithDigest(old.Digest)),
	} {
		assert.Equal(t, old, render(t, src, nil).Info)
	}

	registry.Push(t, "chart", testregistry.Artifact{ConfigType: "application/vnd.cncf.helm.config.v1+json"}, "latest")
	escaping := artifact(t, "1.0.0")
	escaping.Layers[1] = testregistry.Pack(t, os.DirFS(shop), "..")
	registry.Push(t, "escaping", escaping, "latest")
	for want, src := range map[string]manifest.Source{
		"latest has digest " + latest.Digest: module("shop", timoni.WithDigest(old.Digest)),
		"9.0.0: not found":                   module("shop", timoni.WithVersion("9.0.0")),
		"give one":                           module("shop:1.0.0", timoni.WithVersion("1.1.0")),
		"not a Timoni module":                module("chart"),
		"outside the archive's folder":       module("escaping"),
	} {
		assert.ErrorContains(t, renderError(t, src, nil), want)
	}

	cache := filepath.Join(t.TempDir(), "new")
	downloads := func() int {
		var counter layerCounter
		src := module("shop", timoni.WithCache(cache), timoni.WithTransport(&counter))
		render(t, src, nil)
		assert.Equal(t, pulled.Stages, render(t, src, nil).Stages)
		return counter.n
	}
	assert.Equal(t, 2, downloads())
	assert.Equal(t, 0, downloads())
	layers, err := filepath.Glob(filepath.Join(cache, "*"))
	require.NoError(t, err)
	require.Len(t, layers, 2)
	data, err := os.ReadFile(layers[0])
	require.NoError(t, err)
	data[len(data)/2]++
	require.NoError(t, os.WriteFile(layers[0], data, 0o600))
	assert.Equal(t, 1, downloads(), "a damaged layer is pulled again")
	assert.Equal(t, 0, downloads())
}
