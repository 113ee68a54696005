package plan

import (
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/version"
	"github.com/davit/davit/release"
)

// checkVersion holds the version of a source against that of the installed revision. An attempt that failed has reached
// no version.
func (d *draft) checkVersion() error {
	installed := d.State.Installed()
	if installed == nil || d.target.Source == nil || (!d.NoDowngrade && len(d.RequiredVersions) == 0) {
		return nil
	}
	if err := version.CheckStep(installed.Source.Version, d.Rendering.Info.Version, d.NoDowngrade, d.RequiredVersions); err != nil {
		return errs.Tag(release.ErrVersion, err)
	}
	return nil
}
