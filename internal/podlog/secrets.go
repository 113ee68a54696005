// Package podlog reads what pods print, and learns first what must be hidden in it.
package podlog

import (
	"context"
	stderrors "errors"
	"maps"
	"slices"
	"sync"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/podspec"
	"github.com/davit/davit/kube"
)

// Secrets teaches a client's mask the Secrets that pods use, and reads each once. It is safe for concurrent use.
type Secrets struct {
	API apiserver.Client
	// Recorded are the Secrets whose manifests the mask has.
	Recorded object.Set

	reads sync.Map
}

// Read has the mask learn one Secret, and returns it, or nil if it is absent.
func (s *Secrets) Read(ctx context.Context, ref kube.Ref) (*unstructured.Unstructured, error) {
	read, _ := s.reads.LoadOrStore(ref, sync.OnceValues(func() (*unstructured.Unstructured, error) {
		return s.API.Get(ctx, apiserver.Core("secrets", object.Secret), ref)
	}))
	return read.(func() (*unstructured.Unstructured, error))()
}

// Learn has the mask learn the Secrets that a pod spec uses. After an error, the pod may know a value that the mask does not.
func (s *Secrets) Learn(ctx context.Context, namespace string, spec fields.Tree) error {
	var problems []error
	required := podspec.Secrets(spec)
	for _, name := range slices.Sorted(maps.Keys(required)) {
		ref := kube.Ref{Kind: object.Secret, Namespace: namespace, Name: name}
		live, err := s.Read(ctx, ref)
		if err == nil && live == nil && required[name] && !s.Recorded[ref] {
			err = errors.New("it no longer exists")
		}
		problems = append(problems, errors.WithMessagef(err, "the values of %s cannot be masked", ref))
	}
	return stderrors.Join(problems...)
}
