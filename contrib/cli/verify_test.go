package cli_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/internal/testregistry"
	"github.com/davit/davit/internal/testcluster/programs"
	"github.com/davit/davit/release"
)

const registryLogin = testregistry.Username + ":" + testregistry.Password

// signingTool returns a function that runs a program in dir, which is also its home, and returns what it prints.
func signingTool(t *testing.T, program, dir string) func(args ...string) string {
	return func(args ...string) string {
		t.Helper()
		var stderr strings.Builder
		cmd := exec.Command(program, args...) // also after the test's context has ended
		cmd.Dir, cmd.Env, cmd.Stderr = dir, []string{"HOME=" + dir, "GNUPGHOME=" + dir, "COSIGN_PASSWORD="}, &stderr
		out, err := cmd.Output()
		require.NoError(t, err, "%s\n%s", cmd, &stderr)
		return string(out)
	}
}

func (u user) source(name string) (verified, digest string) {
	history := decode[[]release.Summary](u.t, u.ok("history", name, "-o", "json"))
	newest := history[len(history)-1].Source
	return newest.Verified, newest.Digest
}

func TestProvenance(t *testing.T) {
	t.Parallel()
	u, registry, tools := online(t), testregistry.Start(t), programs.Must(t, programs.GnuPG())
	home, err := os.MkdirTemp("", "gpg") // short, for the agent's socket
	require.NoError(t, err)
	gpg, helm := signingTool(t, tools["gpg"], home), signingTool(t, programs.Must(t, programs.Helm())["helm"], home)
	t.Cleanup(func() {
		signingTool(t, tools["gpgconf"], home)("--kill", "all")
		assert.NoError(t, os.RemoveAll(home))
	})
	for _, name := range []string{"signer", "stranger"} {
		gpg("--batch", "--passphrase", "", "--quick-generate-key", name+"@example.com", "rsa2048")
	}
	fingerprint := regexp.MustCompile(`[0-9A-F]{40}`).FindString(gpg("--with-colons", "--list-keys", "signer"))
	right, wrong := u.file("right.gpg", gpg("--export", "signer")), u.file("wrong.gpg", gpg("--export", "stranger"))
	folder, err := filepath.Abs(chart)
	require.NoError(t, err)
	helm("package", folder, "-d", "signed", "--sign", "--key", "signer", "--keyring", u.file("secret.gpg", gpg("--export-secret-keys", "signer")))

	const archive = "greeter-1.2.0.tgz"
	changed := t.TempDir()
	require.NoError(t, os.CopyFS(changed, os.DirFS(chart)))
	require.NoError(t, os.WriteFile(filepath.Join(changed, "values.yaml"), []byte("{greeting: changed, password: none}"), 0o600))
	helm("package", changed, "-d", "changed")
	helm("package", changed, "-d", "unsigned")
	require.NoError(t, os.Link(filepath.Join(home, "signed", archive+".prov"), filepath.Join(home, "changed", archive+".prov")))
	server := httptest.NewServer(http.FileServer(http.Dir(home)))
	defer server.Close()
	places := func(name string) [][]string {
		helm("repo", "index", name)
		helm("push", name+"/"+archive, "oci://"+registry.Host+"/"+name, "--plain-http", "--username", testregistry.Username, "--password", testregistry.Password)
		return [][]string{
			{filepath.Join(home, name, archive)}, {server.URL + "/" + name + "/" + archive}, {"greeter", "--repo", server.URL + "/" + name},
			{"oci://" + registry.Host + "/" + name + "/greeter", "--plain-http", "--creds", registryLogin},
		}
	}
	upgrade := func(place []string, keyring string, more ...string) []string {
		return slices.Concat([]string{"upgrade", "web", "--verify", "--keyring", keyring}, place, more)
	}

	signed := places("signed")
	u.ok("install", "web", signed[0][0])
	for _, place := range signed {
		u.fails("unknown entity", upgrade(place, wrong, "--set", "greeting=changed")...)
	}
	for name, want := range map[string]string{"changed": "sha256 sum does not match", "unsigned": "without its provenance file"} {
		for _, place := range places(name) {
			u.fails(want, upgrade(place, right)...)
		}
	}
	index, err := os.ReadFile(filepath.Join(home, "signed", "index.yaml"))
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(filepath.Join(home, "older"), 0o700))
	older := strings.NewReplacer("version: 1.2.0", "version: 2.0.0", archive, "../signed/"+archive).Replace(string(index))
	require.NoError(t, os.WriteFile(filepath.Join(home, "older", "index.yaml"), []byte(older), 0o600))
	u.fails("gives greeter 1.2.0 for version 2.0.0", upgrade([]string{"greeter", "--repo", server.URL + "/older"}, right)...)
	u.fails("a folder has no provenance", "upgrade", "web", changed, "--verify", "--keyring", right)
	assert.Equal(t, "1 deployed", u.history("web"))
	assert.Equal(t, "hello", u.live("web", "greeting"))

	// The first check is recorded, though the objects are the same.
	for i, keyring := range []string{right, u.file("right.asc", gpg("--armor", "--export")), filepath.Join(home, "pubring.kbx"), right} {
		assert.Contains(t, u.ok(upgrade(signed[i], keyring)...).stdout, "VERIFIED: provenance key "+fingerprint)
	}
	assert.Equal(t, "1 superseded, 2 deployed", u.history("web"))
}

func TestVerifyFlagsNeverPassUnchecked(t *testing.T) {
	t.Parallel()
	u := offline(t)
	packed := u.file("greeter-1.2.0.tgz", string(testregistry.Pack(t, os.DirFS(chart), "greeter")))
	for want, args := range map[string][]string{
		"without --verify":        {packed, "--keyring", "keys.gpg"},
		`the keyring ""`:          {packed, "--verify", "--keyring", ""},
		"--verify does not apply": {module, "--verify"},
		"source is plain":         {u.app(configMap("a", "1")), "--verify-cosign-key", "cosign.pub"},
	} {
		u.fails(want, append([]string{"template", "web"}, args...)...)
	}
	for _, source := range []string{chart, packed, module} {
		u.fails("OCI registry", "template", "web", source, "--verify-cosign-key", "")
	}
}

// useCosign puts cosign on PATH, behind a proxy that fails the test if anything is about to leave loopback.
func useCosign(t *testing.T, dir string) func(args ...string) string {
	trap := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("cosign asks for %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(trap.Close)
	require.NoError(t, os.Symlink(programs.Must(t, programs.Cosign())["cosign"], filepath.Join(dir, "real")))
	script := fmt.Sprintf("#!/bin/sh\nNO_PROXY= no_proxy= HTTP_PROXY=%s HTTPS_PROXY=%[1]s exec \"${0%%/*}/real\" \"$@\"\n", trap.URL)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "cosign"), []byte(script), 0o700))
	t.Setenv("PATH", dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	return signingTool(t, filepath.Join(dir, "cosign"), dir)
}

func TestCosign(t *testing.T) {
	dir, registry, u := t.TempDir(), testregistry.Start(t), online(t)
	cosign := useCosign(t, dir)
	cosign("generate-key-pair", "--output-key-prefix", "right")
	cosign("generate-key-pair", "--output-key-prefix", "wrong")
	cosign("trusted-root", "create", "--out", "root.json")
	sign := func(reference string, flags ...string) {
		cosign(append([]string{"sign", registry.Host + "/" + reference, "--yes", "--key", "right.key", "--use-signing-config=false", "--tlog-upload=false",
			"--registry-username", testregistry.Username, "--registry-password", testregistry.Password}, flags...)...)
	}
	right, wrong := filepath.Join(dir, "right.pub"), filepath.Join(dir, "wrong.pub")
	public, err := os.ReadFile(right)
	require.NoError(t, err)

	// The front of the registry lets a tag move at the moment when cosign first calls.
	var move atomic.Pointer[func()]
	back := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.Host})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.UserAgent(), "cosign") {
			if f := move.Swap(nil); f != nil {
				(*f)()
			}
		}
		back.ServeHTTP(w, r)
	}))
	defer front.Close()
	run := u.with("upgrade", "--install", "--plain-http", "--creds", registryLogin, "--cache-dir", "", "--verify-cosign-ignore-tlog")

	var location, digest string
	for _, kind := range []struct {
		name, folder, prefix, values, other string
		artifact                            testregistry.Artifact
		format                              []string
	}{
		{"module", module, "", "values.cue", "package main\nvalues: greeting: \"changed\"", testregistry.Artifact{
			ConfigType: "application/vnd.timoni.config.v1+json", LayerType: "application/vnd.timoni.content.v1.tar+gzip",
		}, []string{"--trusted-root", "root.json"}},
		{"chart", chart, "greeter", "values.yaml", "{greeting: changed, password: none}", testregistry.Artifact{
			ConfigType: "application/vnd.cncf.helm.config.v1+json", LayerType: "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
		}, []string{"--new-bundle-format=false"}},
	} {
		name, changed := kind.name, t.TempDir()
		require.NoError(t, os.CopyFS(changed, os.DirFS(kind.folder)))
		require.NoError(t, os.WriteFile(filepath.Join(changed, kind.values), []byte(kind.other), 0o600))
		pusher := func(folder string) func() {
			a := kind.artifact
			a.Layers, a.Annotations = [][]byte{testregistry.Pack(t, os.DirFS(folder), kind.prefix)}, map[string]string{"org.opencontainers.image.created": "2026-01-01T00:00:00Z"}
			return func() { digest = registry.Push(t, name, a, "1.2.0", "2.0.0") }
		}
		pushSigned, pushChanged := pusher(kind.folder), pusher(changed)
		pushSigned()
		signed := digest
		sign(name+"@"+signed, kind.format...)
		location = "oci://" + front.Listener.Addr().String() + "/" + name + ":1.2.0"
		run.fails("cannot verify the signature of "+signed, name, location, "--verify-cosign-key", wrong)
		u.exits(1, "history", name)

		move.Store(&pushChanged)
		run.ok(name, location, "--verify-cosign-key", right)
		require.Nil(t, move.Load())
		verified, recorded := u.source(name)
		assert.Equal(t, fmt.Sprintf("cosign key sha256:%x, no transparency log", sha256.Sum256(public)), verified)
		assert.Equal(t, signed, recorded)

		run.fails("no signatures found", name, location, "--verify-cosign-key", right)
		move.Store(&pushSigned)
		run.fails("no signatures found", name, location, "--verify-cosign-key", right)
		require.Nil(t, move.Load())
		assert.Equal(t, "1 deployed", u.history(name))
		assert.Equal(t, "hello", u.live(name, "greeting"))
	}

	run.fails("2.0.0", "chart", strings.Replace(location, ":1.2.0", ":2.0.0", 1), "--verify-cosign-key", right)
	run.fails("2.0.0", "chart", strings.TrimSuffix(location, ":1.2.0"), "--version", "2.0.0", "--verify-cosign-key", right)

	// A keyless signature has a certificate in place of a key. Here an authority of the test's own issues it.
	const identity, issuer = "release@example.com", "https://login.example.com"
	authority, certificate := certify(t, public, identity, issuer)
	t.Setenv("SIGSTORE_ROOT_FILE", u.file("authority.pem", authority))
	t.Setenv("COSIGN_INSECURE_IGNORE_SCT", "true")
	sign("chart@"+digest, "--new-bundle-format=false", "--certificate", u.file("signer.pem", certificate), "--certificate-chain", os.Getenv("SIGSTORE_ROOT_FILE"))
	t.Setenv("COSIGN_KEY", right) // it must not stand in for the identity
	run.fails("none of the expected identities", "chart", location, "--verify-cosign-identity", "other@example.com", "--verify-cosign-issuer", issuer)
	run.fails("none of the expected identities", "chart", location, "--verify-cosign-identity", identity, "--verify-cosign-issuer", "https://other.example.com")
	run.fails("an identity and its issuer", "chart", location, "--verify-cosign-identity", identity)
	run.ok("chart", location, "--verify-cosign-identity", identity, "--verify-cosign-issuer", issuer)
	verified, _ := u.source("chart")
	assert.Equal(t, "cosign identity "+identity+" from "+issuer+", no transparency log", verified)

	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Empty(t, r.Header.Get("Authorization"))
		w.Header().Set("WWW-Authenticate", `Basic realm="signatures"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer elsewhere.Close()
	t.Setenv("COSIGN_REPOSITORY", elsewhere.Listener.Addr().String()+"/signatures")
	run.fails("cannot verify the signature", "chart", location, "--verify-cosign-key", right)

	t.Setenv("PATH", t.TempDir())
	run.fails("install the program cosign", "chart", location, "--verify-cosign-key", right)
}

// certify returns a new authority, and its certificate for a public key as Sigstore's would issue it, all in PEM.
func certify(t *testing.T, public []byte, identity, issuer string) (authority, certificate string) {
	block, _ := pem.Decode(public)
	subject, err := x509.ParsePKIXPublicKey(block.Bytes)
	require.NoError(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	from, until := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	root := &x509.Certificate{Subject: pkix.Name{CommonName: "test"}, NotBefore: from, NotAfter: until, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	leaf := &x509.Certificate{
		EmailAddresses: []string{identity}, NotBefore: from, NotAfter: until, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning},
		ExtraExtensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57264, 1, 1}, Value: []byte(issuer)}},
	}
	issue := func(template *x509.Certificate, subject any) string {
		der, err := x509.CreateCertificate(rand.Reader, template, root, subject, key)
		require.NoError(t, err)
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	return issue(root, key.Public()), issue(leaf, subject)
}
