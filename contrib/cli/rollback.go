package cli

import (
	"strconv"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"

	"github.com/davit/davit/rollback"
)

func (a *app) rollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback " + a.nameUsage() + " [REVISION]",
		Short: "Return a release to an earlier revision",
		Long: `Return a release to an earlier revision:

  1. Read REVISION. Without one, or with 0, that is the last good revision before the newest.
  2. Take the release's lock, and have the server check every change.
  3. Deploy its objects and values as a new revision, between the rollback hooks.
  4. Wait until they are ready, and delete what it did not have.

CRDs stay at their newer form. Running it twice does not toggle back.`,
		Args:              between(a.namesNeeded(), 2),
		ValidArgsFunction: a.complete(releaseNames, a.suggest(revisionNumbers)),
	}
	flags := newRunFlags(cmd).forApply()
	return a.command(cmd, func(s *session, args []string) error {
		name, revision, err := a.rollbackTarget(args)
		if err != nil {
			return err
		}
		client, key, err := s.openToChange(name, flags)
		if err != nil {
			return err
		}
		res, err := rollback.New(client).Rollback(s.ctx, key, revision, only[rollback.Option](s.options(flags))...)
		return s.report(key, flags, res, err)
	})
}

func (a *app) rollbackTarget(args []string) (name string, revision int, _ error) {
	if len(args) == 0 {
		return a.release, rollback.Previous, nil
	}
	revision, err := strconv.Atoi(args[len(args)-1])
	switch {
	case len(args) == 2 && err != nil:
		return "", 0, errors.Errorf("the revision %q is not a number", args[1])
	case len(args) == 2:
		return args[0], revision, nil
	case err == nil && a.release != "":
		return a.release, revision, nil
	}
	return args[0], rollback.Previous, nil
}
