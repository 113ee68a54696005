package plan

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// Resizing is set for a StatefulSet whose claim templates change their size, which no update can do. Its claims grow
// first, and it is then replaced around its pods. So whenever the old one is gone, the claims are done.
type Resizing struct {
	// Resizes says that the step replaces the StatefulSet in that way, or finishes what an earlier run began.
	Resizes bool
	// Claims are the steps that grow them.
	Claims  []Step
	Carried Carried
	// larger names the templates whose claims grow, but for those that stay.
	larger []string
	stay   object.Set
}

func sizePath() fields.Path { return fields.Names("spec", "resources", "requests", "storage") }

func claimTemplates(set fields.Tree) map[string]fields.Tree {
	named := map[string]fields.Tree{}
	for _, t := range fields.Items(set, "spec", "volumeClaimTemplates") {
		named[fields.Text(t, "metadata", "name")] = t
	}
	return named
}

// resumeResize takes over from a run that died after it had deleted a StatefulSet to replace it.
func (j *judge) resumeResize(ctx context.Context, s *step) error {
	carried, wanted := parseCarried(s.Entry.Carried), s.Want.Tree()
	unset := Filter(carried.Paths, func(p fields.Path) bool { _, set := fields.Get(wanted, p); return !set })
	switch {
	case s.Action == release.ActionCreate:
		s.Resizes, s.Orphan, s.Carried, s.Vague = true, true, carried, len(unset) < len(carried.Paths)
		s.Reason, s.larger = "an earlier run began to replace it around its pods", slices.Sorted(maps.Keys(claimTemplates(wanted)))
		return j.inspectClaims(ctx, s, carried.values, true)
	case s.Modifies() && string(s.Live.UID) != s.Entry.UID: // it may still hold the fields that it was made with
		s.Leave, s.Doubt = append(s.Leave, unset...), s.Doubt && len(unset) == 0
	}
	return nil
}

// inspectSizes turns the update of a StatefulSet into a resize, if the size of a claim template changes.
func (j *judge) inspectSizes(ctx context.Context, s *step) error {
	if !s.Want.Has(`"volumeClaimTemplates":`) {
		return nil
	}
	live, err := j.whole(ctx, s)
	rest := s.Manifest()
	if live == nil || s.leaves(rest, fields.Names("spec", "volumeClaimTemplates")) {
		return err
	}
	var changes []string
	before, after := claimTemplates(live), claimTemplates(rest)
	for _, name := range slices.Sorted(maps.Keys(after)) {
		// A size that is absent or no quantity is for the server to refuse.
		if from, to := quantity(before[name], sizePath()), quantity(after[name], sizePath()); before[name] != nil && to.Sign() > 0 && to.Cmp(from) != 0 {
			fields.Copy(after[name], before[name], sizePath())
			if changes = append(changes, fmt.Sprintf("%s goes from %s to %s", name, &from, &to)); to.Cmp(from) > 0 {
				s.larger = append(s.larger, name)
			}
		}
	}
	if len(changes) == 0 && s.Entry.Carried != "" { // the run that is given up may have grown claims
		return j.inspectClaims(ctx, s, live, true)
	} else if len(changes) == 0 {
		return nil
	}
	update, err := j.tryRest(ctx, s, rest)
	if err != nil {
		return err
	}
	// Who asks for a recreate gets it, even if it can give only new claims their size.
	if err := j.inspectClaims(ctx, s, live, s.MayRecreate || j.target.Observe); err != nil {
		return err
	}
	reason := "its claim template " + strings.Join(changes, ", ")
	if update.Action == release.ActionRecreate {
		reason = update.Reason
	}
	if err := j.recreate(ctx, s, reason); err != nil || s.Action != release.ActionRecreate {
		return err
	}
	if s.Resizes, s.Conflicts = true, update.Conflicts; s.Orphan {
		s.Carried = j.carried(&update.Step, live)
		s.Preparations = []string{"delete it alone: its pods keep running, and the new one takes them over"}
	}
	return j.MayTake(s.Conflicts)
}

// tryRest judges the update that has all changes but those of size. Only these may replace a StatefulSet unasked.
func (j *judge) tryRest(ctx context.Context, s *step, rest fields.Tree) (_ *step, err error) {
	update, want := &step{Step: s.Step, whole: s.whole}, *s.Want
	if want.JSON, err = object.Encode(rest); err != nil {
		return nil, err
	}
	update.Want, update.Doubt, update.Preparations = &want, false, nil
	if err := j.probe(ctx, update); err != nil {
		return nil, err
	}
	switch {
	case update.verdict == nil, j.target.Observe:
	case apiserver.Invalid(update.verdict):
		err = j.judgeUpdate(ctx, update, update.verdict)
	case !s.MayRecreate: // what else changes is not known
		err = apiserver.BadInput(update.verdict)
	}
	return update, err
}

// inspectClaims makes a step of each claim that has to grow, and has the server judge it, with preflight off too.
// A claim that cannot grow refuses the run, unless lenient is set.
func (j *judge) inspectClaims(ctx context.Context, s *step, live fields.Tree, lenient bool) error {
	claims, err := claimsOf(ctx, j.api, s.Ref, s.Want.Tree(), live)
	if apierrors.IsForbidden(err) && (lenient || len(s.larger) == 0) {
		j.warn("%s: its claims stay as they are, since they cannot be listed", s.Ref)
		s.larger = nil
		return nil
	} else if err != nil {
		return errors.Wrap(err, "listing the claims that have to grow")
	}
	var refusals []error
	s.stay = object.Set{}
	for _, c := range claims {
		if c.size.Cmp(c.wanted) > 0 {
			j.warn("%s stays at %s: a claim cannot shrink", c.ref, &c.size)
		}
		if !c.tooSmall(&s.Step) {
			continue
		}
		growth, obstacle := c.growth(&s.Step), error(nil)
		if _, taken := j.Rival(growth.Live); taken || j.byRef[c.ref] != nil && j.byRef[c.ref].Want != nil {
			obstacle = errors.New("it has a manifest of its own, which sets its size")
		} else if !c.bound() {
			obstacle = errors.New("it is not bound, and so cannot grow: delete it, or raise its request once it is bound")
		} else if obstacle = j.tryGrowth(ctx, &growth, c); obstacle != nil && (!lenient || !apiserver.RefusalOf(obstacle).Answered) {
			refusals = append(refusals, errors.WithMessagef(obstacle, "claim %s cannot grow to %s", c.ref.Name, &c.wanted))
			continue
		}
		if s.stay[c.ref] = obstacle != nil; obstacle != nil {
			j.warn("%s stays at %s: %v", c.ref, &c.size, obstacle)
		} else {
			s.Claims = append(s.Claims, growth)
		}
	}
	return stderrors.Join(refusals...)
}

func (j *judge) tryGrowth(ctx context.Context, growth *Step, c claim) error {
	if j.target.Observe {
		return nil
	}
	_, err := j.api.Patch(ctx, growth.Resource, c.ref, growth.Growth(j.Manager, ""))
	if !apiserver.RefusalOf(err).Answered {
		return err
	}
	class, arrivals := fields.Text(c.Object, "spec", "storageClassName"), object.Set{}
	for _, o := range j.Rendering.Objects {
		helps := object.Is(o.Ref, "ResourceQuota", "LimitRange") || (object.Is(o.Ref, "StorageClass") && o.Tree()["allowVolumeExpansion"] == true)
		if s := j.byRef[o.Ref]; helps && s != nil && s.Entry.Digest != o.Digest && o.Stage <= growth.Stage() {
			arrivals[o.Ref] = true
		}
	}
	switch growth.Unverified = Excuse(c.ref, c.Object, err, arrivals); {
	case growth.Unverified != "" && (class != "" || apiserver.RefusalOf(err).Cause != apiserver.NoResize):
		return nil
	case apiserver.RefusalOf(err).Cause != apiserver.NoResize:
		return err
	case class == "":
		return errs.Tag(release.ErrImmutable, errors.WithMessage(err, "it has no StorageClass, which would have to allow volume expansion"))
	}
	return errs.Tag(release.ErrImmutable, errors.WithMessagef(err, "StorageClass %s does not allow volume expansion", class))
}

// Growth returns the patch for one of the Claims. It holds for that version of the claim, unless that is empty.
func (s *Step) Growth(manager, resourceVersion string) apiserver.Patch {
	patch := fields.Tree{"metadata": fields.Tree{"uid": s.Live.UID}}
	if resourceVersion != "" {
		fields.Map(patch, "metadata")["resourceVersion"] = resourceVersion
	}
	fields.Copy(patch, s.Want.Tree(), sizePath())
	return apiserver.Merge(manager, patch)
}

// Resurvey returns a resize as it is due now. The StatefulSet may have been scaled since the plan, and have made claims.
func (p *Plan) Resurvey(ctx context.Context, env Env, s Step) (Resizing, error) {
	live, err := env.API.Whole(ctx, s.Ref, s.Version())
	if live != nil {
		s.Carried = s.Carried.from(live)
	}
	if err != nil || len(s.larger) == 0 {
		return s.Resizing, err
	}
	claims, err := claimsOf(ctx, env.API, s.Ref, s.Want.Tree(), live)
	s.Claims = nil
	for _, c := range Filter(claims, func(c claim) bool { return c.tooSmall(&s) && c.bound() && !s.stay[c.ref] }) {
		s.Claims = append(s.Claims, c.growth(&s))
	}
	return s.Resizing, err
}

// claim is one that was made from a StatefulSet's template.
type claim struct {
	*unstructured.Unstructured
	ref          kube.Ref
	template     string
	size, wanted resource.Quantity
}

func claimResource() kube.Resource { return apiserver.Core("persistentvolumeclaims", object.Claim) }

// claimsOf returns the claims that a StatefulSet's replicas use, and those of replicas that were scaled away.
func claimsOf(ctx context.Context, api apiserver.Client, set kube.Ref, wanted, live fields.Tree) (claims []claim, err error) {
	templates, selector := claimTemplates(wanted), labels.SelectorFromSet(fields.Strings(wanted, "spec", "selector", "matchLabels"))
	err = api.Each(ctx, claimResource(), set.Namespace, func(c *unstructured.Unstructured) {
		cut := strings.LastIndexByte(c.GetName(), '-') + 1
		template, named := strings.CutSuffix(c.GetName()[:cut], "-"+set.Name+"-")
		ordinal, err := strconv.ParseInt(c.GetName()[cut:], 10, 32)
		if err == nil && named && templates[template] != nil && c.GetDeletionTimestamp() == nil &&
			(hasReplica(wanted, ordinal) || hasReplica(live, ordinal) || selector.Matches(labels.Set(c.GetLabels()))) {
			claims = append(claims, claim{c, kube.RefOf(c), template, quantity(c.Object, sizePath()), quantity(templates[template], sizePath())})
		}
	})
	return claims, err
}

func hasReplica(set fields.Tree, ordinal int64) bool {
	start, replicas := quantity(set, fields.Names("spec", "ordinals", "start")), quantity(set, fields.Names("spec", "replicas"))
	return start.Value() <= ordinal && ordinal < start.Value()+cmp.Or(replicas.Value(), 1)
}

func (c claim) bound() bool { return fields.Text(c.Object, "status", "phase") == "Bound" }

func (c claim) tooSmall(set *Step) bool {
	return c.size.Cmp(c.wanted) < 0 && slices.Contains(set.larger, c.template)
}

// growth returns the claim's step. What it wants is only what a quota counts.
func (c claim) growth(set *Step) Step {
	s := Step{Resource: claimResource(), Want: &object.Object{Ref: c.ref, Stage: set.Stage()}, Live: &object.Meta{}}
	s.Live.UID, s.Live.ResourceVersion, s.Live.Labels = c.GetUID(), c.GetResourceVersion(), c.GetLabels()
	s.Change = release.Change{
		Ref: c.ref, Action: release.ActionUpdate, Reason: fmt.Sprintf("it grows from %s to %s with StatefulSet %s", &c.size, &c.wanted, set.Ref.Name),
		Diff: []release.FieldDiff{{Path: fields.String(sizePath()), Live: c.size.String(), Wanted: c.wanted.String()}},
	}
	s.Want.JSON = fmt.Appendf(nil, `{"spec":{"storageClassName":%q,"resources":{"requests":{"storage":%q}}}}`, fields.Text(c.Object, "spec", "storageClassName"), &c.wanted)
	return s
}
