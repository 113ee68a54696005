package helm

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/pkg/errors"
	"oras.land/oras-go/v2/errdef"

	"github.com/davit/davit/contrib/internal/hide"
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
	o, closeIdle, err := collect(opts).forRegistry(location)
	if err != nil {
		return false, err
	}
	defer closeIdle()
	repo, err := oci.Open(location, o.access)
	if err != nil {
		return false, errors.Wrap(invalid(err), hide.Login(location))
	}
	defer repo.Close()
	artifact, tags, err := o.resolve(ctx, repo)
	if len(tags) > 0 {
		// Other artifacts have other rules for versions, and any tag tells what the repository is for.
		// The first is a version if there is one, rather than a signature.
		artifact, err = repo.Artifact(ctx, slices.Min(tags), configMediaType)
	}
	if err != nil {
		return false, errors.Wrap(err, location)
	}
	return artifact.Config.MediaType == configMediaType, nil
}

func fromRegistry(ctx context.Context, location string, o options) (*loaded, error) {
	o, closeIdle, err := o.forRegistry(location)
	if err != nil {
		return nil, err
	}
	defer closeIdle()
	repo, err := oci.Open(location, o.access)
	if err != nil {
		return nil, invalid(err)
	}
	defer repo.Close()
	artifact, _, err := o.resolve(ctx, repo)
	if err != nil {
		return nil, err
	}
	if artifact.Config.MediaType != configMediaType {
		return nil, invalid(errors.Errorf("the artifact is not a chart: %s", artifact.Kind()))
	}
	// Nobody signs a tag, which may point to any version that the same key has signed.
	if tag, err := semver.StrictNewVersion(strings.ReplaceAll(repo.Reference, "_", "+")); err == nil && o.wanted() {
		o.version = cmp.Or(o.version, tag.Original())
	}
	if repo.Reference != "" || o.wanted() {
		return o.check(o.loadPulled(ctx, repo, artifact))
	}
	return o.loadPulled(ctx, repo, artifact)
}

// tagOf returns the tag that Helm pushes a version under. A tag cannot hold "+".
func tagOf(version string) string { return strings.ReplaceAll(version, "+", "_") }

// resolve returns the artifact to pull. If no version fits, it returns the repository's tags with the error.
func (o options) resolve(ctx context.Context, repo *oci.Repository) (*oci.Artifact, []string, error) {
	if repo.Reference != "" {
		artifact, err := repo.Artifact(ctx, repo.Reference, configMediaType)
		return artifact, nil, err
	}
	// An exact version needs no right to list tags.
	if _, err := semver.StrictNewVersion(o.version); err == nil {
		if artifact, err := repo.Artifact(ctx, tagOf(o.version), configMediaType); !errors.Is(err, errdef.ErrNotFound) {
			return artifact, nil, err
		}
	}
	tags, err := repo.Tags(ctx)
	if err != nil {
		return nil, nil, err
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
	if err != nil {
		return nil, tags, err
	}
	artifact, err := repo.Artifact(ctx, tagOf(version), configMediaType)
	return artifact, nil, err
}
