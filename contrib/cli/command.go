package cli

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// command makes run the body of cmd.
func (a *app) command(cmd *cobra.Command, run func(s *session, args []string) error) *cobra.Command {
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := a.checkFlags(cmd); err != nil {
			return usageError(cmd, err)
		}
		s := a.newSession(cmd, cmd.ErrOrStderr())
		defer s.close()
		err := s.checkReadiness()
		if err == nil {
			err = run(s, args)
		}
		switch {
		case s.out.err != nil && (err == nil || errors.Is(err, ErrChanges)):
			cmd.SilenceErrors = errors.Is(s.out.err, syscall.EPIPE) // the reader has seen enough
			return errors.Wrap(s.out.err, "writing the result")
		case errors.Is(err, ErrChanges):
			cmd.SilenceErrors = true
			return err
		}
		return explain(cmd, err)
	}
	cmd.Flags().SetNormalizeFunc(helmSpelling)
	return terse(cmd)
}

func (a *app) checkFlags(cmd *cobra.Command) error {
	if a.flags.timeout <= 0 {
		return errors.Errorf("--timeout is %s: it must be positive", a.flags.timeout)
	}
	// A script's unset variable must not turn off a safeguard, or widen a selection.
	for _, name := range []string{"plan-digest", "required-version", "filter", "backup", "release", "kinds"} {
		if flag := cmd.LocalFlags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == flag.DefValue {
			return errors.Errorf("--%s is empty: give it a value, or leave it out", name)
		}
	}
	return nil
}

// group returns a command that only holds others. Left to cobra, a misspelt one of those would be a success.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, SuggestionsMinimumDistance: 2}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		text := fmt.Sprintf("unknown command %q", args[0])
		if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
			text += ": did you mean " + strings.Join(similar, " or ") + "?"
		}
		return usageError(cmd, errors.New(text))
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(commands...)
	return terse(cmd)
}

// terse keeps the usage from burying an error. It is set on each command, since the root may be someone else's.
func terse(cmd *cobra.Command) *cobra.Command {
	cmd.SilenceUsage = true
	cmd.SetFlagErrorFunc(usageError)
	return cmd
}

func usageError(cmd *cobra.Command, err error) error {
	return &failure{err: err, hints: []string{fmt.Sprintf("see %s --help", cmd.CommandPath())}}
}

// between checks the number of arguments.
func between(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		stray := strayValue(cmd, args)
		switch {
		case len(args) < least:
			return usageError(cmd, errors.Errorf("too few arguments: the usage is %s", cmd.UseLine()))
		case len(args) > least && stray != "":
			return usageError(cmd, errors.Errorf("a switch takes its value after =, as in %s", stray))
		case len(args) > most:
			return usageError(cmd, errors.Errorf("too many arguments: the usage is %s", cmd.UseLine()))
		}
		return nil
	}
}

// strayValue returns --FLAG=VALUE if one of args looks meant as the value of a switch. Where arguments are
// optional, "--wait false" would otherwise deploy a release named false.
func strayValue(cmd *cobra.Command, args []string) (meant string) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.NoOptDefVal == "" || strings.Trim(flag.Value.String(), "[]") != flag.NoOptDefVal {
			return
		}
		words := map[string][]string{"adopt": {"none", "unowned", "all"}, "dry-run": {"none"}, "wait": {"watcher", "legacy"}}[flag.Name]
		for _, word := range append(words, "true", "false") {
			if slices.Contains(args, word) {
				meant = "--" + flag.Name + "=" + word
			}
		}
	})
	return meant
}

// onRelease makes cmd a command whose argument is a release's name, unless the program has given one.
func (a *app) onRelease(cmd *cobra.Command, run func(s *session, name string) error) *cobra.Command {
	cmd.Use += " " + a.nameUsage()
	cmd.Args, cmd.ValidArgsFunction = between(a.namesNeeded(), 1), a.complete(releaseNames, nil)
	return a.command(cmd, func(s *session, args []string) error { return run(s, append(args, a.release)[0]) })
}

// onSource makes cmd a command that takes NAME and SOURCE, except as far as the program has given them.
func (a *app) onSource(cmd *cobra.Command, run func(s *session, name, location string) error) *cobra.Command {
	embedded := a.sources[""] != nil
	switch {
	case embedded && a.release != "":
		cmd.Use, cmd.Args = cmd.Use+" [NAME [SOURCE]]", between(0, 2)
	case embedded:
		cmd.Use, cmd.Args = cmd.Use+" NAME [SOURCE]", between(1, 2)
	default:
		cmd.Use, cmd.Args = cmd.Use+" "+a.nameUsage()+" SOURCE", between(a.namesNeeded()+1, 2)
	}
	if cmd.Long += "\n\n" + sourceHelp; embedded {
		cmd.Long += "\nWithout SOURCE, the one that is built in is used."
	}
	if names := a.sourceNames(); len(names) > 0 {
		cmd.Long += "\nThese are built in: " + strings.Join(names, ", ") + "."
	}
	if a.release != "" {
		cmd.Long += "\nWithout NAME, the release is " + a.release + "."
	}
	if cmd.ValidArgsFunction = a.complete(releaseNames, a.completeSource); a.release != "" && !embedded {
		cmd.ValidArgsFunction = a.completeSource
	}
	return a.command(cmd, func(s *session, args []string) error {
		switch {
		case len(args) == 2:
			return run(s, args[0], args[1])
		case embedded:
			return run(s, append(args, a.release)[0], "")
		}
		return run(s, a.release, args[0])
	})
}

func (a *app) nameUsage() string {
	if a.release != "" {
		return "[NAME]"
	}
	return "NAME"
}

func (a *app) namesNeeded() int {
	if a.release != "" {
		return 0
	}
	return 1
}

// helmSpelling lets flags go by the other names that Helm has for them.
func helmSpelling(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	switch name {
	case "kube-context":
		return "context"
	case "rollback-on-failure":
		return "atomic"
	case "take-ownership":
		return "adopt"
	case "force-replace":
		return "force"
	case "reset-then-reuse-values":
		return "reuse-values"
	case "render-subchart-notes":
		return "sub-notes"
	}
	return pflag.NormalizedName(name)
}

// sibling says how to call another command of the tree that cmd is in, and what that does. It returns nothing if the
// program has not mounted that command.
func sibling(cmd *cobra.Command, name, does string) string {
	first, _, _ := strings.Cut(name, " ")
	for parent := cmd.Parent(); parent != nil; parent = parent.Parent() {
		for _, c := range parent.Commands() {
			if c.Name() == first {
				return parent.CommandPath() + " " + name + " " + does
			}
		}
	}
	return ""
}
