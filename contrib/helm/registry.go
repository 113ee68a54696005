package helm

import (
	"context"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/pkg/errors"

	"github.com/davit/davit/contrib/internal/oci"
)

const (
	configMediaType      = "application/vnd.cncf.helm.config.v1+json"
	layerMediaType       = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
	legacyLayerMediaType = "application/tar+gzip"
)

// DetectOCI reports whether the oci:// location holds a chart, rather than another kind of artifact such as
// a Timoni module. It goes by the media type and downloads no content. Pass the options that [Chart] will get.
func DetectOCI(ctx context.Context, location string, opts ...Option) (bool, error) {
	o := collect(opts)
	repo, err := oci.Open(location, o.access)
	if err != nil {
		return false, errors.Wrap(invalid(err), oci.Redact(location))
	}
	defer repo.Close()
	reference, tags, err := o.resolve(ctx, repo)
	if err != nil {
		if len(tags) == 0 {
			return false, errors.Wrap(err, location)
		}
		// Other artifacts have other rules for versions, and any tag tells what the repository is for.
		reference = slices.MinFunc(tags, strings.Compare)
	}
	artifact, err := repo.Artifact(ctx, reference)
	if err != nil {
		return false, errors.Wrap(err, location)
	}
	return artifact.Config.MediaType == configMediaType, nil
}

func fromRegistry(ctx context.Context, location string, o options) (*loaded, error) {
	repo, err := oci.Open(location, o.access)
	if err != nil {
		return nil, invalid(err)
	}
	defer repo.Close()
	reference, _, err := o.resolve(ctx, repo)
	if err != nil {
		return nil, err
	}
	artifact, err := repo.Artifact(ctx, reference)
	if err != nil {
		return nil, err
	}
	if artifact.Config.MediaType != configMediaType {
		return nil, invalid(errors.Errorf("%s is not a chart: its media type is %q", reference, artifact.Config.MediaType))
	}
	for _, layer := range artifact.Layers {
		if layer.MediaType != layerMediaType && layer.MediaType != legacyLayerMediaType {
			continue
		}
		data, err := repo.Layer(ctx, layer, "")
		if err != nil {
			return nil, err
		}
		if repo.Reference != "" {
			return o.check(loadArchive(data, artifact.Digest))
		}
		return loadArchive(data, artifact.Digest)
	}
	return nil, invalid(errors.Errorf("%s has no layer of type %s", reference, layerMediaType))
}

// resolve returns the tag or digest to pull, and the repository's tags if it had to list them.
// A tag cannot hold "+", so Helm pushes a version's build metadata with "_".
func (o options) resolve(ctx context.Context, repo *oci.Repository) (reference string, tags []string, err error) {
	if repo.Reference != "" {
		return repo.Reference, nil, nil
	}
	// An exact version needs no right to list tags.
	if _, err := semver.StrictNewVersion(o.version); err == nil {
		return strings.ReplaceAll(o.version, "+", "_"), nil, nil
	}
	if tags, err = repo.Tags(ctx); err != nil {
		return "", nil, err
	}
	var versions []string
	for _, tag := range tags {
		version := strings.ReplaceAll(tag, "_", "+")
		// Tags such as "2" or "20240131" would parse as versions, and win.
		if _, err := semver.StrictNewVersion(strings.TrimPrefix(version, "v")); err == nil || version == o.version {
			versions = append(versions, version)
		}
	}
	version, err := o.pick(versions)
	return strings.ReplaceAll(version, "+", "_"), tags, err
}
