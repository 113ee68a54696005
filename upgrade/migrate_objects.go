package upgrade

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"sync"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// errAPIGone marks the failure to find a kind of user object.
var errAPIGone = errors.New("the old API is gone")

// located is a live object, and where to write to it.
type located struct {
	ref      kube.Ref
	resource kube.Resource
}

func (l located) fail(err error) error {
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	return &release.ObjectError{Ref: l.ref, Err: err}
}

// dependent is an object that user objects own.
type dependent struct {
	located
	owners []metav1.OwnerReference
}

// census is the user objects and their dependents as the cluster has them.
type census struct {
	// digests are those of the objects to move. One that is being deleted, or that the release ships, is not.
	digests map[kube.Ref]digest
	// uids include the shipped objects, whose dependents would be lost with them just the same.
	uids map[types.UID]bool
	// finalized are all objects of the kinds that have finalizers.
	finalized  []located
	dependents []dependent
}

func (r *migrating) isUsers(ref kube.Ref) bool { return slices.Contains(r.Kinds, ref.GroupKind()) }

// digest has an object's status apart, since whatever still reports on the object may never rest.
type digest struct{ body, status [sha256.Size]byte }

// digestOf leaves out what the migration itself changes.
func digestOf(obj *unstructured.Unstructured) digest {
	sum := func(value any) [sha256.Size]byte {
		data, _ := json.Marshal(value) // it was decoded from JSON
		return sha256.Sum256(data)
	}
	body := obj.DeepCopy().Object
	delete(body, "status")
	for _, field := range []string{"resourceVersion", "generation", "managedFields", "finalizers", "ownerReferences"} {
		unstructured.RemoveNestedField(body, "metadata", field)
	}
	return digest{body: sum(body), status: sum(obj.Object["status"])}
}

// count takes a census, and shows each object to move to visit, if that is set. If only some of the kinds have
// gone, it covers the others and returns errAPIGone too.
func (r *migrating) count(ctx context.Context, visit func(*unstructured.Unstructured)) (*census, error) {
	apis, err := r.engine.API.Cluster.Discover(ctx)
	if err != nil {
		return nil, err
	}
	c := &census{digests: map[kube.Ref]digest{}, uids: map[types.UID]bool{}}
	var gone error
	for _, kind := range r.Kinds {
		resource, err := apis.Find(kind, "")
		if err == nil {
			err = r.countKind(ctx, c, resource, visit)
			if err != nil && !r.api.KindGone(ctx, resource, err) {
				return nil, errors.Wrapf(err, "listing %s", kind)
			}
		}
		if err != nil {
			gone = errs.Tag(errAPIGone, errors.WithMessage(err, "the old API"))
		}
	}
	if len(c.uids) > 0 {
		if err := r.findDependents(ctx, apis, c); err != nil {
			return nil, err
		}
	}
	return c, gone
}

func (r *migrating) countKind(ctx context.Context, c *census, resource kube.Resource, visit func(*unstructured.Unstructured)) error {
	resource, _ = r.engine.API.AsStored(ctx, resource) // the old controller may have served its conversions
	return r.api.Each(ctx, resource, "", func(obj *unstructured.Unstructured) {
		if len(obj.GetFinalizers()) > 0 {
			c.finalized = append(c.finalized, located{kube.RefOf(obj), resource})
		}
		if obj.GetDeletionTimestamp() != nil {
			return
		}
		if c.uids[obj.GetUID()] = true; !r.identity().Owns(obj, "") {
			c.digests[kube.RefOf(obj)] = digestOf(obj)
			if visit != nil {
				visit(obj)
			}
		}
	})
}

// findDependents fails on a kind that cannot be searched, since its objects would be deleted with their owners.
func (r *migrating) findDependents(ctx context.Context, apis *kube.APIs, c *census) error {
	var resources []kube.Resource
	for _, kind := range r.Dependents {
		resource, err := apis.Find(kind, "")
		if err != nil {
			return errs.Tag(release.ErrInvalid, errors.WithMessage(err, "the kinds of dependents"))
		}
		resources = append(resources, resource)
	}
	if len(r.Dependents) == 0 {
		resources = slices.DeleteFunc(apiserver.Stored(apis), func(res kube.Resource) bool { return res.GroupKind() == schema.GroupKind{Kind: "Event"} })
		if down := apiserver.StoredButDown(apis); len(down) > 0 {
			return errors.Errorf("the API %s does not answer, and may hold objects that the user objects own: mend it, or name the kinds of dependents", down[0])
		}
	}
	var mu sync.Mutex
	return parallel.Each(ctx, r.engine.API.Limit(), resources, func(resource kube.Resource) error {
		resource, _ = r.engine.API.AsStored(ctx, resource)
		err := r.api.EachMeta(ctx, resource, "", "", func(live *metav1.PartialObjectMetadata) {
			owners := slices.DeleteFunc(live.OwnerReferences, func(o metav1.OwnerReference) bool { return !c.uids[o.UID] })
			if len(owners) > 0 {
				ref := kube.Ref{Group: resource.Group, Kind: resource.Kind, Namespace: live.Namespace, Name: live.Name}
				mu.Lock()
				defer mu.Unlock()
				c.dependents = append(c.dependents, dependent{located{ref, resource}, owners})
			}
		})
		return errors.Wrapf(err, "looking among %s for what the user objects own", resource.GroupResource())
	})
}
