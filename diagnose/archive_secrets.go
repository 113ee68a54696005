package diagnose

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/podspec"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// recorded is what the records say about the cluster.
type recorded struct {
	// objects are nil if there is no inventory to be had.
	objects apiserver.Sought
	// secrets are those that any revision holds or refers to.
	secrets object.Set
}

// readRecords has the secret values of every revision masked: a pod may be older than the newest.
func (c *collector) readRecords(ctx context.Context) recorded {
	found, err := recorded{secrets: object.Set{}}, errors.New("the history cannot be read")
	if c.history != nil {
		err = c.env.Store.View(ctx, c.key, func(head *record.Head[record.Release]) (failure error) {
			for _, rev := range head.State.Revisions {
				if rel, err := record.ReadRevision(ctx, c.env.Store, c.key, &rev); err == nil {
					c.learnRevision(rel, found.secrets)
				} else {
					failure = err
				}
			}
			if c.env.API.APIs == nil {
				return failure
			}
			if inv, _, err := c.env.ReadInventory(ctx, head); !c.miss("the inventory", err) {
				found.objects = apiserver.Sought{}
				for ref, entry := range inv.Entries {
					found.objects[ref] = entry.Version
				}
			}
			return failure
		})
	}
	c.blind = c.miss("the secret values in the records", err)
	c.doubtful = c.blind
	return found
}

func (c *collector) learnRevision(rel *release.Release, secrets object.Set) {
	mask := c.env.API.Mask
	learn := func(data fields.Tree) { mask.Learn(func() fields.Tree { return fields.Tree{"data": data} }) }
	mask.LearnMarked(rel.Values)
	for _, g := range rel.Generated {
		for _, part := range g.Parts {
			if len(part) >= 4 { // fewer characters are no secret
				learn(fields.Tree{"": base64.StdEncoding.EncodeToString([]byte(part))})
			}
		}
	}
	objects := rel.Objects()
	for _, h := range slices.Concat(rel.Hooks, rel.Tests) {
		objects = append(objects, h.Object)
	}
	for _, o := range objects {
		if ref := kube.RefOf(o.Unstructured); object.Is(ref, object.Secret) {
			data := fields.Map(o.Object, "data")
			learn(data)
			// The manifest of a create-only Secret, or of one that others fill in, does not say what it has held.
			secrets[ref], c.secrets.Recorded[ref] = true, o.GetAnnotations()[manifest.AnnotationCreateOnly] != "true" && !hasEmpty(data)
		}
		addSecretsOf(o.Object, secrets)
	}
}

func hasEmpty(data fields.Tree) bool {
	for _, value := range data {
		if value == "" {
			return true
		}
	}
	return len(data) == 0
}

func addSecretsOf(obj fields.Tree, secrets object.Set) {
	for name := range podspec.Secrets(podspec.Spec(obj)) {
		if namespace := fields.Text(obj, "metadata", "namespace"); namespace != "" {
			secrets[kube.Ref{Kind: object.Secret, Namespace: namespace, Name: name}] = true
		}
	}
}

// readSecrets has the live values masked of these Secrets and of those that the objects use, and finds the pods that
// know no other.
func (c *collector) readSecrets(ctx context.Context, secrets object.Set) {
	for _, obj := range c.objects {
		addSecretsOf(obj, secrets)
	}
	eachOf(ctx, c, sortedRefs(secrets), func(ref kube.Ref) {
		if _, err := c.secrets.Read(ctx, ref); c.miss("the values of "+ref.String(), err) {
			c.locked(func() { c.doubtful = true })
		}
	})
	for ref, obj := range c.objects {
		if !object.Is(ref, object.Pod) || c.blind {
			continue
		}
		if len(logsOf(ref, obj)) == 0 { // a pod that waits for a Secret has not seen it
			c.safePods[ref] = true
			continue
		}
		err := c.secrets.Learn(ctx, ref.Namespace, podspec.Spec(obj))
		if c.doubtful = c.doubtful || err != nil; err == nil {
			err = c.checkRotated(ctx, ref, obj)
		}
		c.safePods[ref] = !c.miss("the logs and messages of "+ref.String(), err)
	}
}

// checkRotated fails if a container got variables from a Secret that has been written since, and whose earlier values
// no revision has.
func (c *collector) checkRotated(ctx context.Context, pod kube.Ref, obj fields.Tree) error {
	first := ""
	for _, status := range containerStatuses(obj) {
		for _, run := range [][]string{{"state", "running"}, {"state", "terminated"}, {"lastState", "terminated"}} {
			if started := fields.Text(fields.Map(status, run...), "startedAt"); started != "" {
				first = min(cmp.Or(first, started), started)
			}
		}
	}
	spec := podspec.Spec(obj)
	for _, name := range slices.Sorted(maps.Keys(podspec.Secrets(fields.Tree{"containers": spec["containers"], "initContainers": spec["initContainers"]}))) {
		ref := kube.Ref{Kind: object.Secret, Namespace: pod.Namespace, Name: name}
		live, _ := c.secrets.Read(ctx, ref) // it has been read
		if live != nil && first != "" && !c.secrets.Recorded[ref] && slices.ContainsFunc(live.GetManagedFields(), func(e fields.Entry) bool {
			return e.Time != nil && e.Time.UTC().Format(time.RFC3339) > first && (fields.Mentions(&e, "data") || fields.Mentions(&e, "stringData"))
		}) {
			return errors.Errorf("%s has been written since the pod read it, so the values that it got cannot be masked", ref)
		}
	}
	return nil
}

// eachOf calls f for every item, also once the time is up, so that each can list its failure.
func eachOf[T any](ctx context.Context, c *collector, items []T, f func(T)) {
	_ = parallel.Each(context.WithoutCancel(ctx), c.env.API.Limit(), items, func(item T) error {
		f(item)
		return nil
	})
}
