package storage

import (
	"context"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
)

const secretType corev1.SecretType = "davit.dev/entry"

const dataKey = "data"

// Secrets returns a driver that keeps each entry in a Secret of type davit.dev/entry, in the key's namespace.
// It needs the verbs get, list, create, update and delete; with deletecollection, some deletes take one
// request in place of two.
//
// Creating an entry in a namespace that does not exist fails with the API server's NotFound error, which is
// not [ErrNotFound].
func Secrets(client kubernetes.Interface) Driver {
	return &kubeDriver{client: client, objects: secrets{client}, kind: "Secret", resource: "secrets", fields: "type=" + string(secretType)}
}

// ConfigMaps is like [Secrets], with ConfigMaps. Records hold the Secrets of a release, and more people may
// read a ConfigMap than a Secret: consider [Encrypted].
func ConfigMaps(client kubernetes.Interface) Driver {
	return &kubeDriver{client: client, objects: configMaps{client}, kind: "ConfigMap", resource: "configmaps"}
}

// object is what a Secret and a ConfigMap have in common.
type object struct {
	metav1.ObjectMeta
	data []byte
	// otherType marks a Secret whose type is not ours.
	otherType bool
}

// objectOf converts a reply, or passes on its error.
func objectOf(reply runtime.Object, err error) (object, error) {
	if err != nil {
		return object{}, err
	}
	switch o := reply.(type) {
	case *corev1.Secret:
		return object{ObjectMeta: o.ObjectMeta, data: o.Data[dataKey], otherType: o.Type != secretType}, nil
	case *corev1.ConfigMap:
		return object{ObjectMeta: o.ObjectMeta, data: o.BinaryData[dataKey]}, nil
	case *metav1.PartialObjectMetadata:
		return object{ObjectMeta: o.ObjectMeta}, nil
	}
	return object{}, errors.Errorf("the client returned a %T", reply)
}

// objects hides the difference between the typed clients of the two kinds.
type objects interface {
	get(ctx context.Context, namespace, name string) (object, error)
	// write updates o if it has a resourceVersion, and otherwise creates it.
	write(ctx context.Context, o object) (object, error)
	remove(ctx context.Context, namespace, name string, o metav1.DeleteOptions) error
	list(ctx context.Context, namespace string, o metav1.ListOptions) (runtime.Object, error)
}

type secrets struct{ client kubernetes.Interface }

func (s secrets) get(ctx context.Context, namespace, name string) (object, error) {
	return objectOf(s.client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{}))
}

func (s secrets) write(ctx context.Context, o object) (object, error) {
	api := s.client.CoreV1().Secrets(o.Namespace)
	secret := &corev1.Secret{ObjectMeta: o.ObjectMeta, Type: secretType, Data: map[string][]byte{dataKey: o.data}}
	if o.ResourceVersion == "" {
		return objectOf(api.Create(ctx, secret, metav1.CreateOptions{}))
	}
	return objectOf(api.Update(ctx, secret, metav1.UpdateOptions{}))
}

func (s secrets) remove(ctx context.Context, namespace, name string, o metav1.DeleteOptions) error {
	return s.client.CoreV1().Secrets(namespace).Delete(ctx, name, o)
}

func (s secrets) list(ctx context.Context, namespace string, o metav1.ListOptions) (runtime.Object, error) {
	return s.client.CoreV1().Secrets(namespace).List(ctx, o)
}

type configMaps struct{ client kubernetes.Interface }

func (c configMaps) get(ctx context.Context, namespace, name string) (object, error) {
	return objectOf(c.client.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{}))
}

func (c configMaps) write(ctx context.Context, o object) (object, error) {
	api := c.client.CoreV1().ConfigMaps(o.Namespace)
	configMap := &corev1.ConfigMap{ObjectMeta: o.ObjectMeta, BinaryData: map[string][]byte{dataKey: o.data}}
	if o.ResourceVersion == "" {
		return objectOf(api.Create(ctx, configMap, metav1.CreateOptions{}))
	}
	return objectOf(api.Update(ctx, configMap, metav1.UpdateOptions{}))
}

func (c configMaps) remove(ctx context.Context, namespace, name string, o metav1.DeleteOptions) error {
	return c.client.CoreV1().ConfigMaps(namespace).Delete(ctx, name, o)
}

func (c configMaps) list(ctx context.Context, namespace string, o metav1.ListOptions) (runtime.Object, error) {
	return c.client.CoreV1().ConfigMaps(namespace).List(ctx, o)
}
