package cli

import (
	"strings"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/davit/davit/contrib/mirror"
	"github.com/davit/davit/manifest"
)

func (a *app) imagesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "images",
		Short: "Print the images that a source uses, without a cluster",
		Long: `Render SOURCE with the values, and print each of its images on a line: those of pods,
hooks and tests, and those in the image fields of custom resources.`,
	}
	flags := newOfflineFlags(cmd, newSourceFlags(cmd))
	return a.onSource(cmd, func(s *session, name, location string) error {
		bundle, err := flags.render(s, name, location)
		if err != nil {
			return err
		}
		images, warnings := mirror.Images(bundle)
		for _, warning := range warnings {
			flags.warn(s, warning)
		}
		show(s.out, orEmpty(images), func() {
			for _, image := range images {
				s.out.line("%s", oneLine(image))
			}
		})
		return nil
	})
}

type mirrorFlags struct{ imageMap []string }

func (f *mirrorFlags) addMirrorFlags(set *pflag.FlagSet) {
	set.StringArrayVar(&f.imageMap, "image-map", nil, "`FROM=TO` rewrites a registry, or a longer prefix, in the images of pods; may be repeated")
}

func (f *mirrorFlags) mirrored(src manifest.Source) (manifest.Source, error) {
	if len(f.imageMap) == 0 {
		return src, nil
	}
	prefixes := map[string]string{}
	for _, pair := range f.imageMap {
		from, to, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, errors.New("--image-map: want FROM=TO, such as docker.io=mirror.example.com/hub")
		}
		prefixes[from] = to
	}
	return mirror.Map(src, prefixes), nil
}
