package cli

import (
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

type waitFlags struct {
	until, selector string
	all, everywhere bool
}

func (a *app) waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait (KIND/NAME... | KIND NAME... | KIND --selector SELECTOR)",
		Short: "Wait until objects are ready, or gone",
		Long: `Wait for objects, whoever made them:

  1. Watch them, also those that do not exist yet.
  2. End as soon as all are ready, or are as --for says.
  3. Fail early if one cannot become ready, with the pod, container, reason, events and log.`,
		Args: between(1, math.MaxInt),
	}
	f, set := &waitFlags{}, cmd.Flags()
	set.StringVar(&f.until, "for", "ready", "`what` to wait for: ready, create, delete, condition=TYPE[=STATUS] or jsonpath={PATH}=VALUE")
	set.StringVarP(&f.selector, "selector", "l", "", "wait for the objects of KIND that match this `selector`")
	set.BoolVar(&f.all, "all", false, "wait for every object of KIND")
	set.BoolVarP(&f.everywhere, "all-namespaces", "A", false, "look in every namespace, with --selector or --all")
	grace := set.Duration("grace", defaultGrace, graceUsage)
	newRunFlags(cmd).withReadiness(new(true))
	return a.command(cmd, func(s *session, args []string) error {
		check, err := f.check()
		if err != nil {
			return err
		}
		ctx, cancel := s.bounded()
		defer cancel()
		targets, kinds, err := f.targets(ctx, s, args)
		if err != nil {
			return err
		}
		last := map[kube.Ref]wait.Status{}
		opts := []wait.Option{wait.WithGrace(*grace), wait.WithProgress(func(status wait.Status) {
			if last[status.Ref] = status; status.State == wait.Absent && f.until != "delete" {
				status.State = wait.Progressing // here an absent object is still to come
			}
			s.progress.Status(status)
		})}
		if check != nil {
			for _, kind := range kinds {
				opts = append(opts, wait.WithCheck(kind.GroupKind(), check))
			}
		}
		opts = append(opts, readiness(cmd)...)
		await := wait.New(s.cluster, opts...).Ready
		if f.until == "delete" {
			await = wait.New(s.cluster, opts...).Gone
		}
		s.progress.Begin("wait for " + f.until)
		err = await(ctx, targets...)
		for _, status := range unready(err) {
			last[status.Ref] = status
		}
		if statuses := slices.SortedFunc(maps.Values(last), func(a, b wait.Status) int { return a.Ref.Compare(b.Ref) }); err == nil || len(last) > 0 {
			show(s.out, orEmpty(statuses), func() { s.out.states(statuses) }) // the error has the causes
		}
		return err
	})
}

// check returns what --for asks, or nil for each kind's own rule.
func (f *waitFlags) check() (wait.Check, error) {
	if f.until == "ready" || f.until == "delete" {
		return nil, nil
	}
	check, err := wait.ParseCheck(f.until)
	return check, errors.WithMessage(err, "--for takes delete or a rule")
}

func (f *waitFlags) targets(ctx context.Context, s *session, args []string) ([]wait.Target, []kube.Ref, error) {
	if f.selector == "" && !f.all {
		if f.everywhere {
			return nil, nil, errors.New("--all-namespaces needs --selector or --all")
		}
		refs, err := s.resolve(ctx, args)
		return []wait.Target{wait.Ref(refs...)}, refs, err
	}
	if len(args) > 1 || strings.Contains(args[0], "/") {
		return nil, nil, errors.New("--selector and --all take a KIND and no name")
	}
	selector, err := labels.Parse(f.selector)
	if err != nil {
		return nil, nil, errors.Wrap(err, "--selector")
	}
	var (
		targets []wait.Target
		kinds   []kube.Ref
	)
	for name := range strings.SplitSeq(args[0], ",") {
		kind, err := s.lookup(ctx, name)
		if err != nil {
			return nil, nil, err
		}
		if f.everywhere {
			kind.Namespace = ""
		}
		targets, kinds = append(targets, wait.Selector(kind.GroupKind(), kind.Namespace, selector)), append(kinds, kind)
	}
	return targets, kinds, nil
}
