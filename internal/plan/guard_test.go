package plan

import (
	"context"
	"fmt"
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// world is a cluster that holds these objects, and refuses to show those of one kind.
type world struct {
	t         *testing.T
	docs      []string
	forbidden string
}

func (w world) find(kind string, visit func(doc string, m *object.Meta)) error {
	if kind == w.forbidden {
		return apierrors.NewForbidden(schema.GroupResource{Resource: kind}, "", errors.New("no right"))
	}
	for _, doc := range w.docs {
		m := &object.Meta{}
		if require.NoError(w.t, yaml.Unmarshal([]byte(doc), m)); m.Kind == kind {
			visit(doc, m)
		}
	}
	return nil
}

func (w world) Meta(_ context.Context, ref kube.Ref, _ string) (found *object.Meta, err error) {
	err = w.find(ref.Kind, func(_ string, m *object.Meta) {
		if m.Name == ref.Name {
			found = m
		}
	})
	return found, err
}

func (w world) Whole(_ context.Context, ref kube.Ref, _ string) (found fields.Tree, err error) {
	err = w.find(ref.Kind, func(doc string, _ *object.Meta) { found = parse(w.t, doc) })
	return found, err
}

func (w world) EachMeta(_ context.Context, resource kube.Resource, _, _ string, visit func(*object.Meta)) error {
	return w.find(resource.Kind, func(_ string, m *object.Meta) { visit(m) })
}

func (w world) guards(options func(*opt.Planning)) guards {
	configs := apiserver.Core("configmaps", object.ConfigMap)
	configs.Namespaced, configs.Verbs = true, []string{"list", "create"}
	return guards{Rules: rules(options), cluster: w, apis: &kube.APIs{Resources: []kube.Resource{configs}}, limit: 1,
		store: record.Store[record.Release]{Driver: storage.Memory(), Kind: record.KindRelease}, warn: func(string, ...any) {}}
}

func owned(kind, name, by string) string {
	return fmt.Sprintf("{kind: %s, metadata: {name: %s, namespace: shop, ownerReferences: [{apiVersion: v1, %s}]}}", kind, name, by)
}

func TestClaimsGuard(t *testing.T) {
	const widget, byDoomed = "Widget.shop.test/db", "kind: Widget, name: db, uid: u-1"
	chain := []string{owned(object.Claim, "data", "kind: StatefulSet, name: db, uid: u-5"), owned(object.StatefulSet, "db", byDoomed)}
	set := "{kind: StatefulSet, metadata: {name: db}, spec: {volumeClaimTemplates: [{}], persistentVolumeClaimRetentionPolicy: {whenDeleted: %s}}}"
	for _, c := range []struct {
		name, doomed string
		docs         []string
		forbidden    string
		options      func(*opt.Planning)
		why          string
	}{
		{name: "no claim", doomed: widget},
		{name: "another's claim", doomed: widget, docs: chain[:1]},
		{name: "its claim", doomed: widget, docs: []string{owned(object.Claim, "data", byDoomed)}, why: "claim shop/data would be deleted"},
		{name: "at one remove", doomed: widget, docs: chain, why: "claim shop/data would be deleted"},
		{name: "loss allowed", doomed: widget, docs: chain, options: func(o *opt.Planning) { o.AllowDataLoss = true }},
		{name: "orphaned", doomed: widget, docs: chain, options: func(o *opt.Planning) { o.Propagation = "Orphan" }},
		{name: "a pod's scratch space", doomed: "Pod/p", docs: []string{owned(object.Claim, "tmp", "kind: Pod, name: p, uid: u-1")}},
		{name: "claims forbidden", doomed: widget, forbidden: object.Claim, why: "cannot be listed"},
		{name: "claims forbidden, a built-in kind", doomed: "ConfigMap/a", forbidden: object.Claim},
		{name: "owner forbidden", doomed: widget, docs: chain, forbidden: object.StatefulSet, why: "cannot be read"},
		{name: "a set that deletes its claims", doomed: "StatefulSet.apps/db", docs: []string{fmt.Sprintf(set, "Delete")}, why: "its claims"},
		{name: "a set that retains them", doomed: "StatefulSet.apps/db", docs: []string{fmt.Sprintf(set, "Retain")}},
		{name: "its namespace", doomed: "Namespace/shop", docs: chain, why: "it holds claim data"},
		{name: "a namespace that cannot be seen into", doomed: "Namespace/shop", forbidden: object.Claim, why: "cannot be listed"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := dropped(t, c.doomed, ours)
			require.NoError(t, world{t, c.docs, c.forbidden}.guards(c.options).claims(t.Context(), []*step{s}))
			assert.Contains(t, s.Shield, c.why)
			assert.Equal(t, c.why == "", s.Action == release.ActionDelete, s.Shield)
		})
	}
}

func TestContentsGuard(t *testing.T) {
	const crd, box = "CustomResourceDefinition.apiextensions.k8s.io/widgets", "Namespace/box"
	definition := func(served bool) string {
		return fmt.Sprintf("{kind: CustomResourceDefinition, spec: {names: {kind: Widget}, versions: [{name: v1, served: %t}]}, status: {acceptedNames: {kind: Widget}}}", served)
	}
	thing := func(kind, metadata string) string {
		return "{kind: " + kind + ", metadata: {name: thing, " + metadata + "}}"
	}
	for _, c := range []struct {
		name, doomed string
		docs         []string
		forbidden    string
		change       func(*guards)
		why, reason  string
	}{
		{name: "never served", doomed: crd, docs: []string{"kind: CustomResourceDefinition"}},
		{name: "no resources", doomed: crd, docs: []string{definition(true)}, reason: "it has no resources"},
		{name: "ours and a tool's", doomed: crd, docs: []string{definition(true), thing("Widget", ours), thing("Widget", "managedFields: [{manager: tool}]")},
			reason: "2 resources go with it: 1 of this release, 1 of tool"},
		{name: "a rival's resource", doomed: crd, docs: []string{definition(true), thing("Widget", rivals)}, why: "Widget thing"},
		{name: "a marked resource", doomed: crd, docs: []string{definition(true), thing("Widget", "annotations: {helm.sh/resource-policy: keep}")}, why: "Widget thing"},
		{name: "resources forbidden", doomed: crd, docs: []string{definition(true)}, forbidden: "Widget", why: "cannot be listed"},
		{name: "no version served", doomed: crd, docs: []string{definition(false)}, why: "cannot be listed"},
		{name: "only ours", doomed: box, docs: []string{thing(object.ConfigMap, ours)}},
		{name: "copied labels", doomed: box, docs: []string{thing(object.ConfigMap, "labels: {davit.dev/release: other}")}},
		{name: "a rival's object", doomed: box, docs: []string{thing(object.ConfigMap, rivals)}, why: "ConfigMap thing"},
		{name: "a kind forbidden", doomed: box, forbidden: object.ConfigMap, why: "cannot be listed"},
		{name: "an API down", doomed: box, change: func(g *guards) { g.apis.Unavailable = []schema.GroupVersion{{Group: "down.test", Version: "v1"}} }, why: "down.test"},
		{name: "a backup", doomed: box, why: "it holds backup nightly", change: func(g *guards) {
			g.places = []storage.Driver{storage.Memory()}
			_, err := g.places[0].Put(t.Context(), storage.Entry{Key: storage.Key{Namespace: "box", Bucket: "backups", Name: "nightly"}, Data: []byte("{}")})
			require.NoError(t, err)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, g := dropped(t, c.doomed, ours), world{t, c.docs, c.forbidden}.guards(func(o *opt.Planning) { o.AllowDataLoss = true })
			if c.change != nil {
				c.change(&g)
			}
			require.NoError(t, g.contents(t.Context(), s, false))
			assert.Contains(t, s.Reason, c.why+c.reason)
			assert.Equal(t, c.why == "", s.Action == release.ActionDelete, s.Shield)
		})
	}
}
