package helm

import (
	"context"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"strings"

	"github.com/pkg/errors"
	"helm.sh/helm/v4/pkg/provenance"

	"github.com/davit/davit/contrib/cosign"
	"github.com/davit/davit/contrib/internal/archive"
	"github.com/davit/davit/contrib/internal/oci"
)

const (
	provenanceSuffix    = ".prov"
	provenanceMediaType = "application/vnd.cncf.helm.chart.provenance.v1.prov"
)

// WithKeyring refuses a chart unless a key in the OpenPGP keyring at path has signed its provenance file, like helm's
// --verify with --keyring. That holds for the dependencies that are fetched too. A folder has no provenance.
func WithKeyring(path string) Option { return func(o *options) { o.keyring = &path } }

// WithCosign refuses a chart unless it is pulled from an OCI registry, and has the signature that policy asks for.
// That holds for the dependencies that are fetched too.
func WithCosign(policy cosign.Policy) Option { return func(o *options) { o.cosign = &policy } }

// signatures are those that a chart must have. Each is nil unless it was asked for.
type signatures struct {
	keyring *string
	cosign  *cosign.Policy
}

func (s signatures) wanted() bool { return s.keyring != nil || s.cosign != nil }

func (s signatures) refuseFolder() error {
	switch {
	case s.cosign != nil:
		return invalid(oci.ErrNotPulled)
	case s.keyring != nil:
		return invalid(errors.New("a folder has no provenance to verify: use the archive that was signed"))
	}
	return nil
}

// loadSigned loads the archive of that file name, which is in no registry. beside reads its provenance file.
func (s signatures) loadSigned(data []byte, name string, beside func() ([]byte, error)) (*loaded, error) {
	if s.cosign != nil {
		return nil, invalid(oci.ErrNotPulled)
	}
	signer, err := s.checkProvenance(data, name, beside)
	if err != nil {
		return nil, err
	}
	chart, err := loadArchive(data, digestOf(data))
	if err == nil {
		chart.verified = signer
	}
	return chart, err
}

func readProvenance(fsys fs.FS, name string) ([]byte, error) {
	f, err := fsys.Open(name + provenanceSuffix)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return archive.ReadAll(f)
}

// loadDownloaded is loadSigned for the archive at address.
func (o options) loadDownloaded(ctx context.Context, data []byte, address, trusted *url.URL) (*loaded, error) {
	return o.loadSigned(data, path.Base(address.Path), func() ([]byte, error) {
		beside := *address
		beside.Path, beside.RawPath = address.Path+provenanceSuffix, address.EscapedPath()+provenanceSuffix
		return download(ctx, &beside, trusted, o.access)
	})
}

// loadPulled pulls and loads the chart in an artifact, once cosign has accepted that.
func (o options) loadPulled(ctx context.Context, repo *oci.Repository, artifact *oci.Artifact) (*loaded, error) {
	layers, err := artifact.Content(layerMediaType, legacyLayerMediaType)
	if err != nil {
		return nil, invalid(err)
	}
	cosigner, err := repo.Verify(ctx, artifact, o.cosign, o.access)
	if err != nil {
		return nil, err
	}
	data, err := repo.Layer(ctx, layers[0], o.downloads.cache)
	if err != nil {
		return nil, err
	}
	chart, err := loadArchive(data, artifact.Digest)
	if err != nil {
		return nil, err
	}
	signer, err := o.checkProvenance(data, repo.Name()+"-"+chart.root.Metadata.Version+".tgz", func() ([]byte, error) {
		layers, err := artifact.Content(provenanceMediaType)
		if err != nil {
			return nil, err
		}
		return repo.Layer(ctx, layers[0], "")
	})
	chart.verified = strings.Trim(cosigner+"; "+signer, "; ")
	return chart, err
}

// checkProvenance returns the signer of an archive as a revision records it, or "" without a keyring.
func (s signatures) checkProvenance(data []byte, name string, read func() ([]byte, error)) (string, error) {
	if s.keyring == nil {
		return "", nil
	}
	keys, err := provenance.NewFromKeyring(*s.keyring, "")
	if err != nil {
		return "", invalid(errors.Wrapf(err, "the keyring %q", *s.keyring))
	}
	signed, err := read()
	if err != nil {
		return "", errors.Wrap(err, "cannot verify it without its provenance file")
	}
	proof, err := keys.Verify(data, signed, name)
	if err != nil {
		return "", invalid(errors.Wrapf(err, "its provenance does not verify with the keyring %s", *s.keyring))
	}
	return fmt.Sprintf("provenance key %X", proof.SignedBy.PrimaryKey.Fingerprint), nil
}
