package cli

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/backup/volume"
)

const (
	replaceDataHint   = "--overwrite with --allow-data-loss replaces the files in a volume"
	volumesFirstUsage = "with --backup, save the files in the release's claims too"
)

// volumeFlags are those of the commands that can save the files in claims. It is the value of --volumes.
type volumeFlags struct {
	mode        volume.Mode
	helperImage *string
}

func newVolumeFlags(cmd *cobra.Command, usage string) *volumeFlags {
	f := &volumeFlags{mode: volume.RestoreOnly, helperImage: addHelperImage(cmd)}
	cmd.Flags().VarPF(f, "volumes", "", usage+"; `how` is live, or stopped to scale their workloads to zero meanwhile").NoOptDefVal = string(volume.Live)
	_ = cmd.RegisterFlagCompletionFunc("volumes", cobra.FixedCompletions([]string{string(volume.Live), string(volume.Stopped)}, cobra.ShellCompDirectiveNoFileComp))
	return f
}

func addHelperImage(cmd *cobra.Command) *string {
	return cmd.Flags().String("helper-image", "", "the busybox `image` of the pods that copy volumes (default busybox:1.37.0, by its digest)")
}

func (f *volumeFlags) data() volume.Option  { return volume.WithData(f.mode) }
func (f *volumeFlags) image() volume.Option { return volume.WithHelperImage(*f.helperImage) }

func (*volumeFlags) Type() string { return "string" }

func (f *volumeFlags) String() string {
	if f.mode == volume.RestoreOnly {
		return ""
	}
	return string(f.mode)
}

func (f *volumeFlags) Set(word string) error {
	on, err := strconv.ParseBool(word)
	switch mode := volume.Mode(strings.ToLower(word)); {
	case mode == volume.Live, mode == volume.Stopped:
		f.mode = mode
	case err != nil:
		return errors.New("use live or stopped")
	case on:
		f.mode = volume.Live
	default:
		f.mode = volume.RestoreOnly
	}
	return nil
}

func volumesIn(info backup.Info) string {
	var bytes int64
	for _, v := range info.Volumes {
		bytes += v.Size
	}
	if len(info.Volumes) == 0 {
		return ""
	}
	return fmt.Sprintf("%d (%s)", len(info.Volumes), size(bytes))
}
