package oci

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/pkg/errors"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/davit/davit/contrib/internal/archive"
)

// Scheme starts the location of an artifact.
const Scheme = "oci://"

const maxManifestSize = 4 << 20

// Repository is a connection to one repository.
type Repository struct {
	// Reference is the digest, or else the tag, that the location named. It may be empty.
	Reference string
	// Close closes the connections.
	Close func()

	remote *remote.Repository
}

// Artifact is a manifest and its digest.
type Artifact struct {
	ocispec.Manifest
	Digest string
}

// Open takes oci://host/name, with an optional :tag and @digest. It makes no request.
func Open(location string, access Access) (*Repository, error) {
	if Redact(location) != location {
		return nil, errors.New("give credentials as an option, not in the address")
	}
	repo, err := remote.NewRepository(strings.TrimSuffix(strings.TrimPrefix(location, Scheme), "/"))
	if err != nil {
		return nil, errors.Wrap(err, "want oci://HOST/NAME[:TAG][@DIGEST]")
	}
	transport, closeIdle := access.RoundTripper()
	repo.PlainHTTP = access.PlainHTTP
	repo.Client = &auth.Client{
		Client:     &http.Client{Transport: transport},
		Header:     http.Header{"User-Agent": {"davit"}},
		Credential: access.credential(repo.Reference.Registry),
		Cache:      auth.NewCache(),
	}
	return &Repository{Reference: repo.Reference.Reference, Close: closeIdle, remote: repo}, nil
}

// Redact returns a location without the user and password that it may hold.
func Redact(location string) string {
	scheme, rest, ok := strings.Cut(location, "://")
	if !ok {
		return location
	}
	host, _, _ := strings.Cut(rest, "/")
	return scheme + "://" + rest[strings.LastIndex(host, "@")+1:]
}

// Tags lists the repository's tags.
func (r *Repository) Tags(ctx context.Context) ([]string, error) {
	var all []string
	err := r.remote.Tags(ctx, "", func(page []string) error {
		all = append(all, page...)
		return nil
	})
	return all, errors.Wrap(explain(err), "list versions")
}

// Artifact fetches the manifest with the given tag or digest.
func (r *Repository) Artifact(ctx context.Context, reference string) (*Artifact, error) {
	desc, body, err := r.remote.FetchReference(ctx, reference)
	if err != nil {
		return nil, explain(err)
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
	if err := json.Unmarshal(data, &artifact.Manifest); err != nil {
		return nil, errors.Wrapf(err, "manifest of %s", reference)
	}
	return artifact, nil
}

// Layer fetches a layer, from cache if it is there and intact.
func (r *Repository) Layer(ctx context.Context, layer ocispec.Descriptor, cache Cache) ([]byte, error) {
	// The digest becomes a file name.
	if err := layer.Digest.Validate(); err != nil {
		return nil, errors.Wrapf(err, "layer %q", layer.Digest)
	}
	if layer.Size > archive.MaxSize {
		return nil, errors.Wrapf(archive.ErrTooLarge, "layer %s", layer.Digest)
	}
	if data, ok := cache.get(layer); ok {
		return data, nil
	}
	data, err := content.FetchAll(ctx, r.remote.Blobs(), layer)
	if err != nil {
		return nil, errors.Wrapf(explain(err), "layer %s", layer.Digest)
	}
	cache.put(layer, data)
	return data, nil
}

// explain adds the remedy to the failures that have one.
func explain(err error) error {
	var response *errcode.ErrorResponse
	switch {
	case errors.Is(err, auth.ErrBasicCredentialNotFound),
		errors.As(err, &response) && response.StatusCode == http.StatusUnauthorized:
		return errors.Wrap(err, "not authorized (give valid credentials, or run docker login)")
	case errors.Is(err, http.ErrSchemeMismatch):
		return errors.Wrap(err, "the registry does not use TLS (ask for plain HTTP if that is intended)")
	}
	return err
}
