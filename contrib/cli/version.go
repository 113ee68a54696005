package cli

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

const modulePath = "github.com/davit/davit"

type versionInfo struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	ClientGo string `json:"clientGo,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (a *app) versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version of davit", Args: between(0, 0)}
	short := cmd.Flags().Bool("short", false, "print the version alone")
	return a.command(cmd, func(s *session, _ []string) error {
		build, _ := debug.ReadBuildInfo()
		v := versionOf(cmp.Or(build, &debug.BuildInfo{}))
		show(s.out, v, func() {
			if *short {
				s.out.line("%s", v.Version)
				return
			}
			s.out.line("davit %s", v.Version)
			s.out.field("commit", v.Commit)
			s.out.field("client-go", v.ClientGo)
			s.out.field("go", v.Go+" "+v.Platform)
		})
		return nil
	})
}

// versionOf finds davit in a build, of which it may be the main module or a dependency.
func versionOf(build *debug.BuildInfo) versionInfo {
	v := versionInfo{Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	for _, module := range append([]*debug.Module{&build.Main}, build.Deps...) {
		switch version := cmp.Or(module.Replace, module).Version; module.Path {
		case modulePath + "/contrib":
			v.Version = version
		case "k8s.io/client-go":
			v.ClientGo = version
		}
	}
	v.Version = cmp.Or(v.Version, "(devel)")
	for _, setting := range build.Settings {
		if setting.Key == "vcs.revision" && strings.HasPrefix(build.Main.Path, modulePath) { // else it is the mounting program's
			v.Commit = setting.Value
		}
	}
	return v
}
