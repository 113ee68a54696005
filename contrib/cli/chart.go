package cli

import (
	"github.com/pkg/errors"
	"github.com/spf13/pflag"

	"github.com/davit/davit/contrib/helm"
)

// helmFlags are the flags for what the helm command does around a chart's templates.
type helmFlags struct {
	helmConfig       helm.Config
	dependencyUpdate bool
	postRenderer     string
	postRendererArgs []string
}

func (f *helmFlags) addHelmFlags(set *pflag.FlagSet) {
	user := helm.UserConfig()
	set.StringVar(&f.helmConfig.RepositoryFile, "repository-config", user.RepositoryFile, "the `file` of helm repo add, for REPO/CHART and @REPO; empty for none")
	set.StringVar(&f.helmConfig.RegistryFile, "registry-config", user.RegistryFile, "the `file` of helm registry login; empty for none")
	set.BoolVar(&f.dependencyUpdate, "dependency-update", false, "fetch the dependencies that a chart's charts/ lacks, without writing to it")
	set.StringVar(&f.postRenderer, "post-renderer", "", "pipe a chart's objects and hooks through this `program`")
	set.StringArrayVar(&f.postRendererArgs, "post-renderer-args", nil, "an `argument` for the post-renderer; repeat the flag for more")
}

func (f *helmFlags) checkHelmFlags() error {
	if f.postRenderer == "" && len(f.postRendererArgs) > 0 {
		return errors.New("--post-renderer-args is given, but no --post-renderer")
	}
	return nil
}
