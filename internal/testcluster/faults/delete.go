package faults

import (
	"encoding/json"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
)

// deleteIsDryRun reads the options of a deletion, which client-go sends in the body, as JSON or protobuf.
func deleteIsDryRun(req *http.Request) bool {
	body, err := req.GetBody()
	if err != nil {
		return false
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return false
	}
	var options metav1.DeleteOptions
	if json.Unmarshal(data, &options) != nil {
		_, _, _ = scheme.Codecs.UniversalDeserializer().Decode(data, nil, &options) // no options, no dry run
	}
	return len(options.DryRun) > 0
}
