package helm_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/contrib/internal/testregistry"
	"github.com/davit/davit/manifest"
)

func TestRepositoriesOfHelmRepoAdd(t *testing.T) {
	t.Parallel()
	private, public, dir := newChartServer(t), newChartServer(t), t.TempDir()
	private.admit = func(r *http.Request) bool {
		user, password, _ := r.BasicAuth()
		return user == "tester" && password == "hunter2" && len(r.TLS.PeerCertificates) == 1
	}
	public.admit = func(r *http.Request) bool { return assert.Empty(t, r.Header.Get("Authorization")) }
	private.TLS, private.Config.ErrorLog = &tls.Config{ClientAuth: tls.RequestClientCert}, log.New(io.Discard, "", 0)
	private.StartTLS()
	public.Start()
	// Every test server has this certificate, so only the entry's settings can make this one trusted.
	stranger := newChartServer(t)
	stranger.Config.ErrorLog = private.Config.ErrorLog
	stranger.StartTLS()

	private.add(t, "db", "1.0.0")
	private.add(t, "app", "1.0.0", dependency("db", "1.0.0", private.URL), dependency("open", "1.0.0", public.URL))
	private.index(t)
	public.add(t, "open", "1.0.0")
	public.index(t)
	index, err := os.ReadFile(filepath.Join(private.dir, "index.yaml"))
	require.NoError(t, err)
	entry := func(name, url string) string {
		return "\n  " + name + ": [{apiVersion: v2, name: " + name + ", version: 1.0.0, urls: ['" + url + "/open-1.0.0.tgz']}]"
	}
	write(t, filepath.Join(private.dir, "index.yaml"),
		[]byte(strings.Replace(string(index), "entries:", "entries:"+entry("open", public.URL)+entry("strange", stranger.URL), 1)))

	key, err := x509.MarshalPKCS8PrivateKey(private.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	certFile := write(t, filepath.Join(dir, "cert.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: private.Certificate().Raw}))
	keyFile := write(t, filepath.Join(dir, "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	config, environment := configIn(dir)
	add := []string{"repo", "add", "--username=tester", "--password=hunter2", "--pass-credentials", "--cert-file", certFile, "--key-file", keyFile}
	output(t, helmCommand(t, environment...)(append(add, "ours", private.URL+"/", "--ca-file", certFile)...))
	output(t, helmCommand(t, environment...)(append(add, "lax", private.URL, "--insecure-skip-tls-verify")...))
	with, update := helm.WithConfig(config), helm.WithDependencyUpdate(true)

	for _, repo := range []string{"ours", "lax"} {
		assert.Equal(t, []string{"db-1.0.0"}, partsOf(t, helm.Chart(repo+"/db", with)))
		assert.Equal(t, []string{"db-1.0.0"}, partsOf(t, helm.Chart("db", helm.WithRepository("@"+repo), with)))
		assert.Equal(t, []string{"open-1.0.0"}, partsOf(t, helm.Chart(repo+"/open", with)))
		assert.ErrorContains(t, renderError(t, helm.Chart(repo+"/strange", with), nil), "unknown authority")
	}
	all := []string{"app-1.0.0", "db-1.0.0", "open-1.0.0"}
	assert.ElementsMatch(t, all, partsOf(t, helm.Chart("ours/app", with, update)))
	assert.Contains(t, partsOf(t, helm.FS(part("top", "1.0.0", dependency("db", "*", "alias:ours")), ".", with, update)), "db-1.0.0")
	assert.ErrorContains(t, renderError(t, helm.Chart("ours/db", with, helm.WithCredentials("tester", "other")), nil), "401")

	// Credentials that are given go to the chart's own host, for its dependencies too.
	transport := private.Client().Transport.(*http.Transport)
	transport.TLSClientConfig.Certificates = private.TLS.Certificates
	given := []helm.Option{update, helm.WithTransport(transport), helm.WithCredentials("tester", "hunter2")}
	assert.ElementsMatch(t, all, partsOf(t, helm.Chart("app", append(given, helm.WithRepository(private.URL))...)))
	assert.ErrorContains(t, renderError(t, helm.FS(part("top", "1.0.0", dependency("db", "*", private.URL)), ".", given...), nil), "401")

	assert.ErrorIs(t, renderError(t, helm.Chart("theirs/db", with), nil), os.ErrNotExist)
	assert.ErrorContains(t, renderError(t, helm.Chart("db", helm.WithRepository("@theirs"), with), nil), `has no repository "theirs"`)
	write(t, config.RepositoryFile, []byte("repositories: [{name: ours, password: *hunter2}]"))
	err = renderError(t, helm.Chart("ours/db", with), nil)
	assert.ErrorIs(t, err, manifest.ErrInvalid)
	assert.ErrorContains(t, err, config.RepositoryFile)
	assert.NotContains(t, err.Error(), "hunter2")
	render(t, helm.Chart(shop, with), input(nil))
}

// It is not parallel, because it sets the environment.
func TestLoginsOfHelmAreReadOnlyOnRequest(t *testing.T) {
	registry, home := testregistry.Start(t), t.TempDir()
	for name, value := range map[string]string{"HELM_CONFIG_HOME": home, "HELM_REPOSITORY_CONFIG": "", "HELM_REGISTRY_CONFIG": "", "DOCKER_CONFIG": t.TempDir()} {
		t.Setenv(name, value)
	}
	command, server := helmCommand(t, "HELM_CONFIG_HOME="+home), newChartServer(t)
	server.Start()
	archive := server.add(t, "app", "1.0.0")
	server.index(t)
	output(t, command("repo", "add", "ours", server.URL))
	output(t, command("registry", "login", registry.Host, "--plain-http", "-u", testregistry.Username, "-p", testregistry.Password))
	output(t, command("push", archive, "oci://"+registry.Host, "--plain-http"))
	location, plain, with := "oci://"+registry.Host+"/app", helm.WithPlainHTTP(true), helm.WithConfig(helm.UserConfig())

	render(t, helm.Chart("ours/app", with), input(nil))
	render(t, helm.Chart(location, plain, with), input(nil))
	assert.ErrorIs(t, renderError(t, helm.Chart("ours/app"), nil), os.ErrNotExist)
	assert.ErrorContains(t, renderError(t, helm.Chart(location, plain), nil), "not authorized")
	elsewhere := strings.Replace(location, "127.0.0.1", "localhost", 1)
	assert.ErrorContains(t, renderError(t, helm.Chart(elsewhere, plain, with), nil), "not authorized")

	// Whichever of the two logins is outdated, the other serves.
	t.Setenv("DOCKER_CONFIG", registry.DockerConfig(t, "outdated"))
	render(t, helm.Chart(location, plain, with), input(nil))
	outdated := helm.WithConfig(helm.Config{RegistryFile: filepath.Join(registry.DockerConfig(t, "outdated"), "config.json")})
	assert.ErrorContains(t, renderError(t, helm.Chart(location, plain, outdated), nil), "not authorized")
	t.Setenv("DOCKER_CONFIG", registry.DockerConfig(t, testregistry.Password))
	render(t, helm.Chart(location, plain, outdated), input(nil))
	render(t, helm.Chart(location, plain, helm.WithConfig(helm.Config{RegistryFile: archive})), input(nil))
}
