package apiserver

import (
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/kube"
)

func TestRefusals(t *testing.T) {
	status := func(code int32, message string, causes ...metav1.StatusCause) error {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Message: message, Details: &metav1.StatusDetails{Causes: causes}}}
	}
	service := kube.Ref{Kind: "Service", Namespace: "shop", Name: "hook"}
	for _, c := range []struct {
		err  error
		want Refusal
	}{
		{status(404, `configmaps "a" not found`), Refusal{Missing: true}},
		{apierrors.NewGenericServerResponse(404, "GET", schema.GroupResource{}, "", "<h1>", 0, true), Refusal{Cause: NoPath}},
		{status(500, `conversion webhook for shop.test/v1, Kind=Widget failed: Post "https://hook.shop.svc:443/": refused`), Refusal{Cause: NoConversion, Webhook: "Widget.shop.test", Service: service}},
		{status(500, `failed calling webhook "check.test": Post "https://hook.shop.svc:443/": refused`), Refusal{Cause: NoWebhook, Webhook: "check.test", Service: service}},
		{status(422, `admission webhook "check.test" denied the request: field is immutable`), Refusal{Cause: Denied, Webhook: "check.test"}},
		{status(422, `ValidatingAdmissionPolicy 'p' with binding 'b' denied request`),
			Refusal{Cause: Denied, By: []kube.Ref{{Kind: "ValidatingAdmissionPolicy", Name: "p"}, {Kind: "ValidatingAdmissionPolicyBinding", Name: "b"}}}},
		{status(400, `admission webhook "check.test" denied the request: its Secret does not exist`), Refusal{Cause: Denied, Webhook: "check.test", Missing: true}},
		{status(500, "request to convert CR to an invalid group/version: shop.test/v1"), Refusal{Cause: StaleVersion, Version: "v1"}},
		{status(500, "failed to create typed patch object"), Refusal{Cause: Schema}},
		{status(422, "field is immutable", metav1.StatusCause{Field: "spec.selector"}), Refusal{Cause: Immutable, Fields: []string{"spec.selector"}}},
		{status(422, "field is immutable", metav1.StatusCause{Field: "metadata.uid"}), Refusal{Cause: OtherUID, Fields: []string{"metadata.uid"}}},
		{status(403, "exceeded quota: limit, requested: pods=1"), Refusal{Cause: OverQuota, By: []kube.Ref{{Kind: "ResourceQuota", Name: "limit"}}}},
		{status(403, `pod rejected: RuntimeClass "kata" not found`), Refusal{Cause: NoClass, Missing: true, By: []kube.Ref{{Kind: "RuntimeClass", Name: "kata"}}}},
		{status(409, "", metav1.StatusCause{Type: metav1.CauseTypeFieldManagerConflict, Field: ".data.v", Message: `conflict with "kubectl" using v1`}),
			Refusal{Held: []Held{{Path: "data.v", Manager: "kubectl"}}}},
	} {
		got := RefusalOf(errors.Wrap(typed(c.err), "around it"))
		got.error, c.want.Answered = nil, true
		assert.Equal(t, c.want, got, c.err)
		assert.Equal(t, c.want.Cause != NoPath, errors.Is(typed(c.err), c.err), "a stray 404 must not pass for the server's")
	}
	assert.False(t, RefusalOf(typed(status(503, "later"))).Answered)
}
