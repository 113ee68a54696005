package oci

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/labels"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/davit/davit/contrib/internal/archive"
	"github.com/davit/davit/contrib/internal/hide"
)

// Scheme starts the location of an artifact.
const Scheme = "oci://"

const (
	// maxManifestSize is what the distribution specification asks every client to take.
	maxManifestSize = 4 << 20
	// A registry may serve as few as 100 tags a page. These two end a listing that has no end.
	maxTagPages = 5000
	maxTagBytes = 16 << 20
	// maxManifests bounds the search through an index and those that it holds.
	maxManifests = 64
)

// Repository is a connection to one repository. It is not for concurrent use.
type Repository struct {
	// Reference is the digest, or else the tag, that the location named. It may be empty.
	Reference string
	// Close closes the connections.
	Close func()

	remote *remote.Repository
	// loginErr says why the stored credentials could not be read. That matters only if the registry needs them.
	loginErr error
	// logins is Access.Logins, until the registry refuses the login that it holds. usedLogins says that it holds one.
	logins     string
	usedLogins bool
}

// Artifact is a manifest, and the digest of what was asked for: the manifest, or the index that holds it.
type Artifact struct {
	ocispec.Manifest
	// Entries are set if it is an index.
	Entries []ocispec.Descriptor `json:"manifests"`
	Digest  string               `json:"-"`
}

// Open takes oci://host/name, with an optional :tag and @digest. It makes no request.
func Open(location string, access Access) (*Repository, error) {
	if hide.Login(location) != location {
		return nil, errors.New("give credentials as an option, not in the address")
	}
	repo, err := remote.NewRepository(strings.TrimSuffix(strings.TrimPrefix(location, Scheme), "/"))
	if err != nil {
		return nil, errors.Wrap(err, "want oci://HOST/NAME[:TAG][@DIGEST]")
	}
	transport, closeIdle := access.RoundTripper()
	r := &Repository{Reference: repo.Reference.Reference, Close: closeIdle, remote: repo, logins: access.Logins}
	repo.PlainHTTP, repo.TagListMaxPages = access.PlainHTTP, maxTagPages
	client := &auth.Client{
		Client:     &http.Client{Transport: transport},
		Header:     http.Header{"User-Agent": {"davit"}},
		Credential: r.credential(access),
		Cache:      auth.NewCache(),
	}
	repo.Client = clientFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := client.Do(req)
		if !r.usedLogins || !refused(err) && (err != nil || !refusal(resp.StatusCode)) {
			return resp, err
		}
		// An outdated login must not stand in the way of Docker's, or of a public artifact.
		if err == nil {
			_ = resp.Body.Close()
		}
		r.logins, r.usedLogins, client.Cache = "", false, auth.NewCache()
		return client.Do(req)
	})
	return r, nil
}

type clientFunc func(*http.Request) (*http.Response, error)

func (f clientFunc) Do(req *http.Request) (*http.Response, error) { return f(req) }

func (r *Repository) credential(a Access) auth.CredentialFunc {
	switch host := r.remote.Reference.Registry; {
	case a.Username != "":
		return auth.StaticCredential(host, auth.Credential{Username: a.Username, Password: a.Password})
	case a.Password != "":
		return auth.StaticCredential(host, auth.Credential{AccessToken: a.Password})
	}
	// Public registries ask who is calling too, and are content with nobody.
	return func(ctx context.Context, host string) (auth.Credential, error) {
		credential, err := storedCredential(ctx, r.logins, host)
		if r.usedLogins = credential != auth.EmptyCredential; !r.usedLogins {
			credential, r.loginErr = dockerCredential(ctx, host)
			r.loginErr = cmp.Or(r.loginErr, err)
		}
		return credential, ctx.Err()
	}
}

// Tags lists the repository's tags.
func (r *Repository) Tags(ctx context.Context) ([]string, error) {
	var all []string
	size := 0
	err := r.remote.Tags(ctx, "", func(page []string) error {
		for _, tag := range page {
			size += len(tag) + len(`"",`)
		}
		if size > maxTagBytes {
			return errors.Errorf("the tags are over the limit of %d MiB: ask for an exact version", maxTagBytes>>20)
		}
		all = append(all, page...)
		return nil
	})
	return all, errors.Wrap(r.explain(err), "list versions")
}

// Artifact fetches the manifest with the given tag or digest. Of an index it is the first whose configuration has
// that media type, or else the index itself.
func (r *Repository) Artifact(ctx context.Context, reference, configType string) (*Artifact, error) {
	top, err := r.manifest(ctx, reference)
	if err != nil {
		return nil, err
	}
	queue := top.candidates(configType)
	for i := 0; i < len(queue); i++ {
		if i == maxManifests {
			return nil, errors.Errorf("the index %s is over the limit of %d manifests: ask for one of them by its digest", reference, maxManifests)
		}
		// Any other text would be taken for a tag, or for another repository.
		if err := queue[i].Digest.Validate(); err != nil {
			return nil, errors.Wrapf(err, "index %s", reference)
		}
		inner, err := r.manifest(ctx, queue[i].Digest.String())
		if err != nil {
			return nil, errors.Wrapf(err, "index %s", reference)
		}
		if inner.Config.MediaType == configType {
			inner.Digest, inner.Annotations = top.Digest, labels.Merge(top.Annotations, inner.Annotations)
			return inner, nil
		}
		queue = append(queue, inner.candidates(configType)...)
	}
	return top, nil
}

// candidates returns an index's entries, starting with those that claim the type. Few indexes say.
func (a *Artifact) candidates(configType string) []ocispec.Descriptor {
	claims := func(d ocispec.Descriptor) bool { return d.ArtifactType == configType }
	return slices.Concat(slices.DeleteFunc(slices.Clone(a.Entries), func(d ocispec.Descriptor) bool { return !claims(d) }),
		slices.DeleteFunc(slices.Clone(a.Entries), claims))
}

// Kind describes an artifact that is not what was wanted.
func (a *Artifact) Kind() string {
	if a.Entries != nil {
		return "it is an index that holds none"
	}
	return fmt.Sprintf("its media type is %q", a.Config.MediaType)
}

func (r *Repository) manifest(ctx context.Context, reference string) (*Artifact, error) {
	desc, body, err := r.remote.FetchReference(ctx, reference)
	if err != nil {
		return nil, r.explain(err)
	}
	defer func() { _ = body.Close() }()
	if desc.Size > maxManifestSize {
		return nil, errors.Errorf("the manifest of %s has %d bytes, more than a registry may serve", reference, desc.Size)
	}
	data, err := content.ReadAll(body, desc)
	if err != nil {
		return nil, errors.Wrapf(err, "manifest of %s", reference)
	}
	artifact := &Artifact{Digest: desc.Digest.String()}
	if err := json.Unmarshal(data, artifact); err != nil {
		return nil, errors.Wrapf(err, "manifest of %s", reference)
	}
	return artifact, nil
}

// Content returns the layers that have one of the media types, unless together they are over [archive.MaxSize].
func (a *Artifact) Content(mediaTypes ...string) ([]ocispec.Descriptor, error) {
	var layers []ocispec.Descriptor
	room := int64(archive.MaxSize)
	for _, layer := range a.Layers {
		if !slices.Contains(mediaTypes, layer.MediaType) {
			continue
		}
		if room -= max(layer.Size, 0); room < 0 {
			return nil, archive.ErrTooLarge
		}
		layers = append(layers, layer)
	}
	if len(layers) == 0 {
		return nil, errors.Errorf("the artifact has no layer of type %s", mediaTypes[0])
	}
	return layers, nil
}

// Layer fetches a layer, from cache if it is there and intact.
func (r *Repository) Layer(ctx context.Context, layer ocispec.Descriptor, cache Cache) ([]byte, error) {
	// The digest becomes part of a URL.
	if err := layer.Digest.Validate(); err != nil {
		return nil, errors.Wrapf(err, "layer %q", layer.Digest)
	}
	if data, ok := cache.Get(layer.Digest.String()); ok {
		return data, nil
	}
	data, err := content.FetchAll(ctx, r.remote.Blobs(), layer)
	if err != nil {
		return nil, errors.Wrapf(r.explain(err), "layer %s", layer.Digest)
	}
	cache.Put(data)
	return data, nil
}

// refusal reports whether a status turns a login down. GitHub's registry answers 403, and does so to an outdated
// login even for a public artifact.
func refusal(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}

func refused(err error) bool {
	var response *errcode.ErrorResponse
	return errors.Is(err, auth.ErrBasicCredentialNotFound) || errors.As(err, &response) && refusal(response.StatusCode)
}

// explain adds the remedy to the failures that have one.
func (r *Repository) explain(err error) error {
	denied := refused(err)
	switch err = hide.Queries(err); {
	case denied && r.loginErr != nil:
		return errors.Wrapf(err, "not authorized (cannot read the stored credentials: %v)", r.loginErr)
	case denied:
		return errors.Wrap(err, "not authorized (check the name, give valid credentials, or renew or remove the docker login or helm registry login)")
	case errors.Is(err, http.ErrSchemeMismatch):
		return errors.Wrap(err, "the registry does not use TLS (ask for plain HTTP if that is intended)")
	}
	return err
}
