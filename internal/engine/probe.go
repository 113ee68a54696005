package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/internal/warnings"
	"github.com/davit/davit/release"
)

// listen returns a context whose requests report the server's warnings about a step to the plan.
func (r *run) listen(ctx context.Context, p *plan, s *step) context.Context {
	return warnings.To(ctx, func(warning string) { p.warn("%s: %s", s.Ref, r.Mask.Text(warning)) })
}

// wantedTree returns the step's manifest as it is created.
func (r *run) wantedTree(ctx context.Context, p *plan, s *step) tree {
	t := s.want.tree()
	if s.want.hasNulls {
		dropNulls(t, r.schemaFor(ctx, p, s.want))
	}
	return t
}

// body returns the apply for a step, with a precondition that the object is still the one that was planned for.
// A dry run cannot hand fields over first, so given the live object it applies their live values instead.
func (r *run) body(ctx context.Context, p *plan, s *step, live tree) (data []byte, err error) {
	data = s.want.json
	exists := usable(s.live)
	if s.want.hasNulls || (exists && (len(s.leave) > 0 || s.account)) {
		t := r.wantedTree(ctx, p, s)
		if exists && s.account {
			spellOutAccount(t)
		}
		for _, path := range s.leave {
			if value, _ := fields.Get(live, path); exists {
				fields.Set(t, path, value)
			}
		}
		if data, err = encode(t); err != nil {
			return nil, err
		}
	}
	if exists {
		return withMetadata(data, "uid", string(s.live.UID)), nil
	}
	// A stale version is ignored if the object is absent, and refused if someone has made it meanwhile.
	return withMetadata(data, "resourceVersion", "1"), nil
}

// probe dry-runs a step's apply. It notes the server's verdict and the conflicts, makes the diff if one is
// wanted, and settles a doubt. Its own error means that there is no verdict.
func (r *run) probe(ctx context.Context, p *plan, s *step) error {
	ctx = r.listen(ctx, p, s)
	compare := s.modifies() && (s.doubt || r.Diff)
	var live, kept, after tree
	var err error
	if compare || s.handOver != nil {
		if live, err = r.whole(ctx, s); err != nil && !conversionFailed(err) {
			return err
		}
		if s.handOver != nil {
			kept = live
		}
	}
	body, err := r.body(ctx, p, s, kept)
	if err != nil {
		return err
	}
	options := r.applyOptions(true)
	options.DryRun = dryRun()
	var managed []fields.Entry
	if compare {
		var u *unstructured.Unstructured
		if u, s.verdict = Call(ctx, r.Engine, func() (*unstructured.Unstructured, error) {
			return r.cluster.Dynamic().Resource(s.resource.GroupVersionResource).Namespace(s.Ref.Namespace).Patch(ctx, s.Ref.Name, types.ApplyPatchType, body, options)
		}); s.verdict == nil {
			after, managed = u.Object, u.GetManagedFields()
		}
	} else if m, err := r.patch(ctx, s, types.ApplyPatchType, body, options); err == nil {
		managed = m.ManagedFields
	} else {
		s.verdict = err
	}
	if s.verdict != nil && (ctx.Err() != nil || !answered(s.verdict)) {
		return s.verdict
	}
	s.probed = true
	var taken []fields.Loss
	if s.verdict == nil && s.modifies() {
		taken = r.noteConflicts(s, managed)
	}
	if compare && live != nil {
		return r.compare(ctx, p, s, live, after, managed, taken)
	}
	return nil
}

func answered(err error) bool {
	var status apierrors.APIStatus
	return errors.Is(err, ErrNoPath) || (errors.As(err, &status) && !retry.Transient(err))
}

func (r *run) noteConflicts(s *step, after []fields.Entry) []fields.Loss {
	taken := slices.DeleteFunc(fields.Taken(s.live.ManagedFields, after, r.manager), func(l fields.Loss) bool {
		return isHelper(l.Manager) || l.Manager == r.manager || slices.Contains(s.takeOver, l.Manager)
	})
	for _, l := range taken {
		s.Conflicts = append(s.Conflicts, release.Conflict{Path: fields.String(l.Path), Manager: l.Manager})
	}
	return taken
}

// compare holds the live object against the outcome of its dry run, which is nil if that failed.
func (r *run) compare(ctx context.Context, p *plan, s *step, live, after tree, managed []fields.Entry, taken []fields.Loss) error {
	if after == nil {
		if r.Diff {
			r.showAgainstManifest(ctx, p, s, live)
		}
		return nil
	}
	// A controller wrote between the two requests. Its change must not be taken for one that the apply makes.
	const tries = 5
	if version := text(after, "metadata", "resourceVersion"); version != text(live, "metadata", "resourceVersion") && s.reads < tries {
		s.reads, s.whole, s.Conflicts = s.reads+1, nil, nil
		return r.probe(ctx, p, s)
	}
	differences := fields.Diff(significant(live), significant(after))
	if s.doubt && len(differences) == 0 && len(s.takeOver) == 0 {
		sameFields := fields.Owned(fields.Applied(s.live.ManagedFields, r.manager)).Equals(fields.Owned(fields.Applied(managed, r.manager)))
		// A field that was edited and put back is no longer ours, but has not drifted either.
		if sameFields || s.entry.Digest == s.want.digest || p.Observe || (p.Stored != nil && is(s.Ref, kindCRD)) {
			s.Change = release.Change{Ref: s.Ref, Action: release.ActionUnchanged}
			s.vague = s.vague || !sameFields
		}
	}
	if r.Diff {
		s.Diff = r.show(s, live, differences, taken)
	}
	return nil
}

// tryCreate dry-runs a plain create of the wanted object. It returns nil if the object is valid in itself,
// which the server shows by accepting it or by objecting only that it exists.
func (r *run) tryCreate(ctx context.Context, p *plan, s *step) error {
	t := r.wantedTree(ctx, p, s)
	if is(s.Ref, kindService) && s.live != nil { // its own ports would be in the way
		delete(at(t, "spec"), "healthCheckNodePort")
		for _, port := range items(t, "spec", "ports") {
			delete(port, "nodePort")
		}
	}
	_, err := Call(ctx, r.Engine, func() (*unstructured.Unstructured, error) {
		return r.cluster.Dynamic().Resource(s.resource.GroupVersionResource).Namespace(s.Ref.Namespace).Create(r.listen(ctx, p, s),
			&unstructured.Unstructured{Object: t}, metav1.CreateOptions{FieldManager: r.manager, DryRun: dryRun(), FieldValidation: metav1.FieldValidationStrict})
	})
	// Quota is checked after validity, and counts the object that is to be replaced.
	if apierrors.IsAlreadyExists(err) || (s.live != nil && apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")) {
		return nil
	}
	return err
}

func conflictError(conflicts []release.Conflict) error {
	text := ""
	for _, c := range conflicts {
		text += fmt.Sprintf("%s is set by %s; ", c.Path, c.Manager)
	}
	return Tag(release.ErrConflict, errors.New(text+"force conflicts, or ignore the fields"))
}
