package timoni

import (
	"cmp"
	"context"
	"maps"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/pkg/errors"

	"github.com/davit/davit/contrib/internal/archive"
	"github.com/davit/davit/contrib/internal/oci"
)

const (
	configMediaType = "application/vnd.timoni.config.v1+json"
	layerMediaType  = "application/vnd.timoni.content.v1.tar+gzip"
	latest          = "latest"
)

func pull(ctx context.Context, location string, o options) (*contents, error) {
	repo, err := oci.Open(location, o.access)
	if err != nil {
		return nil, invalid(err)
	}
	defer repo.Close()
	version := strings.TrimPrefix(o.version, "@")
	if repo.Reference != "" && version != "" && version != repo.Reference {
		return nil, invalid(errors.Errorf("the address asks for %s and the version for %s: give one", repo.Reference, version))
	}
	reference := cmp.Or(repo.Reference, version, latest)
	artifact, err := repo.Artifact(ctx, reference, configMediaType)
	if err != nil {
		return nil, err
	}
	if o.digest != "" && o.digest != artifact.Digest {
		return nil, errors.Errorf("%s has digest %s, not %s", reference, artifact.Digest, o.digest)
	}
	if artifact.Config.MediaType != configMediaType {
		return nil, invalid(errors.Errorf("%s is not a Timoni module: %s", reference, artifact.Kind()))
	}
	signer, err := repo.Verify(ctx, artifact, o.cosign, o.access)
	if err != nil {
		return nil, err
	}

	// The vendored schemas and the module's own files come in separate layers of one tree.
	layers, err := artifact.Content(layerMediaType)
	if err != nil {
		return nil, invalid(err)
	}
	files := archive.Files{}
	var reader archive.Reader
	for _, layer := range layers {
		data, err := repo.Layer(ctx, layer, o.cache)
		if err != nil {
			return nil, err
		}
		part, err := reader.Unpack(data)
		if err != nil {
			return nil, invalid(errors.Wrapf(err, "layer %s", layer.Digest))
		}
		maps.Copy(files, part)
	}
	if _, ok := files[moduleFile]; !ok {
		return nil, invalid(errors.Errorf("%s is not a Timoni module: it has no %s", reference, moduleFile))
	}
	// Early releases of Timoni put the version in the revision.
	version = cmp.Or(artifact.Annotations[ocispec.AnnotationVersion], artifact.Annotations[ocispec.AnnotationRevision], develVersion)
	return &contents{files: files, version: version, digest: artifact.Digest, verified: signer}, nil
}
