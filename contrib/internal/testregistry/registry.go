// Package testregistry runs a real OCI registry on loopback, behind a password, for tests.
package testregistry

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"path/filepath"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/programs"
)

// The only account.
const (
	Username = "tester"
	Password = "open-sesame"
)

// Registry is a running registry. It speaks plain HTTP.
type Registry struct {
	// Host is its address and port.
	Host string
}

// Start starts a registry that ends with the test.
func Start(t testing.TB) *Registry {
	t.Helper()
	program := programs.Must(t, spec())[programName]
	tether, err := programs.NewTether()
	require.NoError(t, err)
	t.Cleanup(tether.Close)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r := &Registry{Host: listener.Addr().String()}
	hash, err := bcrypt.GenerateFromPassword([]byte(Password), bcrypt.MinCost)
	require.NoError(t, err)
	accounts, config := filepath.Join(tether.Dir, "htpasswd"), filepath.Join(tether.Dir, "config.yml")
	require.NoError(t, os.WriteFile(accounts, fmt.Appendf(nil, "%s:%s\n", Username, hash), 0o600))
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %q}}
http: {addr: %q}
auth: {htpasswd: {realm: test, path: %q}}
`, filepath.Join(tether.Dir, "data"), r.Host, accounts), 0o600))

	cmd, err := tether.Command(program, "serve", config)
	require.NoError(t, err)
	var log bytes.Buffer
	cmd.Stderr = &log
	cmd.Env = append(os.Environ(), "OTEL_TRACES_EXPORTER=none")
	require.NoError(t, listener.Close())
	require.NoError(t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
	t.Cleanup(func() {
		tether.Close()
		<-ended
	})
	testcluster.Eventually(t, "the registry to listen", func() bool {
		select {
		case <-ended:
			t.Fatalf("the registry ended: %s", &log)
		default:
		}
		conn, err := net.Dial("tcp", r.Host)
		return err == nil && conn.Close() == nil
	})
	return r
}

// DockerConfig returns a folder, for $DOCKER_CONFIG, that logs in to the registry with password.
func (r *Registry) DockerConfig(t testing.TB, password string) string {
	t.Helper()
	dir := t.TempDir()
	login := base64.StdEncoding.EncodeToString([]byte(Username + ":" + password))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, r.Host, login), 0o600))
	return dir
}

// Artifact is something to push.
type Artifact struct {
	ConfigType, LayerType string
	Layers                [][]byte
	Annotations           map[string]string
}

// Push uploads an artifact to the repository name under the given tags, and returns its digest.
func (r *Registry) Push(t testing.TB, name string, a Artifact, tags ...string) string {
	t.Helper()
	repo := r.repository(t, name)
	push := func(mediaType string, data []byte) ocispec.Descriptor {
		desc, err := oras.PushBytes(t.Context(), repo, mediaType, data)
		require.NoError(t, err)
		return desc
	}
	config := push(a.ConfigType, []byte("{}"))
	options := oras.PackManifestOptions{ConfigDescriptor: &config, ManifestAnnotations: a.Annotations}
	for _, layer := range a.Layers {
		options.Layers = append(options.Layers, push(a.LayerType, layer))
	}
	desc, err := oras.PackManifest(t.Context(), repo, oras.PackManifestVersion1_0, "", options)
	require.NoError(t, err)
	for _, tag := range tags {
		require.NoError(t, repo.Tag(t.Context(), desc, tag))
	}
	return desc.Digest.String()
}

// PushIndex tags an index of manifests that the repository name has, and returns its digest.
func (r *Registry) PushIndex(t testing.TB, name, tag string, digests ...string) string {
	t.Helper()
	repo, index := r.repository(t, name), ocispec.Index{MediaType: ocispec.MediaTypeImageIndex}
	index.SchemaVersion = 2
	for _, digest := range digests {
		desc, err := repo.Resolve(t.Context(), digest)
		require.NoError(t, err)
		index.Manifests = append(index.Manifests, desc)
	}
	data, err := json.Marshal(index)
	require.NoError(t, err)
	desc, err := oras.TagBytes(t.Context(), repo, index.MediaType, data, tag)
	require.NoError(t, err)
	return desc.Digest.String()
}

func (r *Registry) repository(t testing.TB, name string) *remote.Repository {
	t.Helper()
	repo, err := remote.NewRepository(r.Host + "/" + name)
	require.NoError(t, err)
	repo.PlainHTTP = true
	repo.Client = &auth.Client{Cache: auth.NewCache(), Credential: func(context.Context, string) (auth.Credential, error) {
		return auth.Credential{Username: Username, Password: Password}, nil
	}}
	return repo
}

// Pack returns the files of fsys as a gzipped tar archive, each under the folder prefix.
func Pack(t testing.TB, fsys fs.FS, prefix string) []byte {
	t.Helper()
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	entries := tar.NewWriter(zipped)
	require.NoError(t, fs.WalkDir(fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(fsys, name)
		require.NoError(t, err)
		require.NoError(t, entries.WriteHeader(&tar.Header{Name: path.Join(prefix, name), Mode: 0o644, Size: int64(len(data))}))
		_, err = entries.Write(data)
		return err
	}))
	require.NoError(t, entries.Close())
	require.NoError(t, zipped.Close())
	return out.Bytes()
}
