package plan

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// Migration takes a CRD's resources out of the versions that its update drops.
type Migration struct {
	// From are those versions, and To is the new storage version.
	From []string
	To   kube.Resource
	// Versions are the CRD's while the resources are rewritten. They are nil if it stores the new version already.
	Versions []fields.Tree
}

// planMigration makes sure, while the old conversion still works, that each resource can be rewritten and loses nothing.
func (j *judge) planMigration(ctx context.Context, s *step, live fields.Tree, dropped []string) error {
	wanted, old := s.Want.Tree(), object.Define(live)
	def := object.Define(wanted)
	if !j.MigrateStored {
		return errs.Invalid("it drops version %s, in which objects may be stored, by its status.storedVersions: keep that version in the CRD "+
			"(served: false will do), or allow the migration of stored versions, which rewrites all of its resources", strings.Join(dropped, ", "))
	}
	if len(def.Served) == 0 || def.Served[0].Version != def.Storage {
		return errs.Invalid("its resources cannot be rewritten, since it does not serve its storage version")
	}
	m := &Migration{From: dropped, To: def.Served[0]}
	knows := slices.ContainsFunc(old.Served, func(r kube.Resource) bool { return r.Version == def.Storage })
	// A webhook moves fields, so only the new form can be judged. Otherwise a field stays where it is, and must be known there.
	readers := []kube.Resource{m.To}
	converts := fields.Text(live, "spec", "conversion", "strategy") == "Webhook"
	if !converts {
		readers = Filter(old.Served, func(r kube.Resource) bool {
			return slices.Contains(fields.List(live, "status", "storedVersions"), any(r.Version))
		})
	} else if !knows {
		return errs.Invalid("its conversion to %s cannot be tried, since the cluster does not serve that: add the version in an upgrade of its own", def.Storage)
	}
	before, schema := object.Schemas(live), object.Schemas(wanted)[def.Storage]
	for _, stored := range fields.List(live, "status", "storedVersions") {
		version := fmt.Sprint(stored)
		served := slices.ContainsFunc(old.Served, func(r kube.Resource) bool { return r.Version == version })
		if lost := object.RemovedFields(before[version], schema); !served && len(lost) > 0 && !converts {
			return errs.Invalid("resources that are stored as %s may lose %s, and cannot be read in that version: serve it first", version, lost[0])
		}
	}
	if len(readers) == 0 {
		readers = old.Served[:min(1, len(old.Served))]
	}
	count, err := j.tryRewrites(ctx, readers, schema)
	if err != nil {
		return err
	}
	if old.Storage != def.Storage || !knows {
		m.Versions = fields.Items(wanted, "spec", "versions")
		for _, v := range Filter(fields.Items(live, "spec", "versions"), func(v fields.Tree) bool { return slices.Contains(dropped, fields.Text(v, "name")) }) {
			v["storage"], m.Versions = false, append(m.Versions, v)
		}
	}
	for _, e := range s.Live.ManagedFields {
		if fields.Owned(&e).Has(fields.Names("spec", "versions")) && !j.Helps(e.Manager) && !slices.Contains(s.TakeOver, e.Manager) {
			s.Conflicts = append(s.Conflicts, release.Conflict{Path: "spec.versions", Manager: e.Manager})
		}
	}
	s.Migration = m
	s.Preparations = append(s.Preparations, fmt.Sprintf("rewrite its resources (%d) as %s, and take %s out of status.storedVersions", count, def.Storage, strings.Join(dropped, ", ")))
	_, err = j.api.Patch(ctx, s.Resource, s.Ref, apiserver.Merge(j.Manager, fields.Tree{}).Of("status"))
	return cmp.Or(j.MayTake(s.Conflicts), errors.Wrap(err, "its stored versions could not be changed"))
}

// tryRewrites returns how many resources there are.
func (j *judge) tryRewrites(ctx context.Context, readers []kube.Resource, schema fields.Tree) (int, error) {
	if len(readers) == 0 {
		return 0, errs.Invalid("its resources cannot be listed, since it serves no version")
	}
	var refs []kube.Ref
	var problems []error
	for _, reader := range readers {
		refs = nil
		if err := j.api.Each(ctx, reader, "", func(live *unstructured.Unstructured) {
			refs = append(refs, kube.RefOf(live))
			if err := object.CheckResource(live.Object, schema, false); err != nil {
				problems = append(problems, errors.Wrapf(err, "a rewrite would lose or spoil part of %s", kube.RefOf(live)))
			}
		}); err != nil {
			return 0, errors.Wrap(err, "not all of its resources can be listed")
		}
	}
	const shown = 5
	return len(refs), cmp.Or(stderrors.Join(problems[:min(len(problems), shown)]...), parallel.Each(ctx, j.api.Limit(), refs, func(ref kube.Ref) error {
		_, err := j.api.Patch(ctx, readers[0], ref, apiserver.Merge(j.Manager, fields.Tree{}))
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Wrapf(err, "%s could not be rewritten", ref)
	}))
}
