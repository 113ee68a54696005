package storage

import (
	"context"
	"encoding/json"

	"github.com/pkg/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

// acceptMetadata asks for metadata alone. A server that cannot do that sends whole objects, which decode as well.
const acceptMetadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

// rest returns nil if the client has no REST client, as a fake one does not.
func (d *kubeDriver) rest() rest.Interface {
	api := d.client.CoreV1().RESTClient()
	if concrete, ok := api.(*rest.RESTClient); ok && concrete == nil {
		return nil
	}
	return api
}

// metadata sends a request about a collection, and returns the objects of the reply without their data.
func (d *kubeDriver) metadata(ctx context.Context, r *rest.Request, namespace string, o metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	result := r.NamespaceIfScoped(namespace, namespace != "").Resource(d.resource).
		VersionedParams(&o, scheme.ParameterCodec).SetHeader("Accept", acceptMetadata).Do(ctx)
	if err := result.Error(); err != nil { // unlike Raw's error, this one holds the server's Status
		return nil, err
	}
	body, err := result.Raw()
	if err != nil {
		return nil, err
	}
	var list metav1.PartialObjectMetadataList
	return &list, errors.Wrap(json.Unmarshal(body, &list), "decode the reply")
}
