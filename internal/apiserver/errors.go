package apiserver

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
)

// This is the only file that reads the text of the server's errors.

// Cause is why the server refused a request, where its status does not tell.
type Cause int

// The causes.
const (
	Other Cause = iota
	// NoPath is a 404 that says nothing of the object. It comes from a gateway, or is about a kind that is not served.
	NoPath
	// NoConversion and NoWebhook mean that a conversion or an admission webhook does not answer.
	NoConversion
	NoWebhook
	NoDryRun
	// Denied is the verdict of a webhook or a policy, whatever its code.
	Denied
	// Schema means that the object does not fit its kind. That arrives as 500.
	Schema
	// OtherUID means that the object is not the one that the precondition names.
	OtherUID
	// Immutable is only what the server calls so. Many changes are refused in other words.
	Immutable
	// Allocated means that another Service holds a port or an address.
	Allocated
	// ByNamespace means that the namespace is being deleted, or that its Pod Security level forbids the object.
	ByNamespace
	// OverQuota, Uncounted and Limited come from a quota or a limit range. Uncounted passes when the controller has counted.
	OverQuota
	Uncounted
	Limited
	// NoResize means that a claim's class does not let it grow.
	NoResize
	// StaleVersion means that the object's managedFields name a version which its CRD no longer has.
	StaleVersion
	// NoAccount and NoClass mean that a pod's account, priority class or runtime class is absent.
	NoAccount
	NoClass
	// NoRight means that the caller lacks a right: for the request, or one that the role in it grants.
	NoRight
)

// Refusal is the server's lasting answer to a request.
type Refusal struct {
	error
	Cause Cause
	// Answered is false only in the zero value, which stands for any other error.
	Answered bool
	// Missing says that the object, or one that it needs, is absent.
	Missing bool
	// Fields are the paths of the fields that are invalid.
	Fields []string
	// Held maps each field that an apply could not have to the manager that holds it.
	Held []Held
	// Webhook is the name of the webhook, or for a conversion the group and kind; Service is what should have answered.
	Webhook string
	Service kube.Ref
	// Version is the stale one.
	Version string
	// By are the objects, without group and namespace, whose state or absence is the cause. An empty name is any.
	By []kube.Ref
}

// Held is a field that another manager holds.
type Held struct{ Path, Manager string }

func (r *Refusal) Unwrap() error { return r.error }

// RefusalOf returns the refusal within err, or the zero value.
func RefusalOf(err error) Refusal {
	if r := (*Refusal)(nil); errors.As(err, &r) {
		return *r
	}
	return Refusal{}
}

// Mentions reports whether a denial has any of these words, in any case, and not as part of another.
func (r Refusal) Mentions(words ...string) bool {
	return r.Cause == Denied && slices.ContainsFunc(strings.FieldsFunc(strings.ToLower(r.Error()), func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) && c != '-' && c != '.' }),
		func(said string) bool {
			return slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(strings.Trim(said, "."), word) })
		})
}

// Invalid reports whether validation, and not admission or a precondition, refused a request.
func Invalid(err error) bool {
	cause := RefusalOf(err).Cause
	return apierrors.IsInvalid(err) && cause != Denied && cause != OtherUID
}

// BadInput marks the server's refusal of an object's contents as release.ErrInvalid.
func BadInput(err error) error {
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) || RefusalOf(err).Cause == Schema {
		return errs.Tag(manifest.ErrInvalid, err)
	}
	return err
}

// typed returns err as a *Refusal if it is one.
func typed(err error) error {
	var answer apierrors.APIStatus
	switch {
	case !errors.As(err, &answer) || retry.Transient(err):
		return err
	case apierrors.IsNotFound(err) && !retry.Absent(err):
		return &Refusal{error: errors.New("the answer is a 404 that does not come from the API, and says nothing of the object"), Cause: NoPath, Answered: true}
	}
	status := answer.Status()
	r := &Refusal{error: err, Answered: true}
	r.readMessage(status.Message)
	r.Missing = apierrors.IsNotFound(err) || r.Cause == NoClass || (apierrors.IsForbidden(err) && strings.Contains(status.Message, "not found")) ||
		(r.Cause == Denied && (strings.Contains(status.Message, "not exist") || strings.Contains(status.Message, "not found") || r.Mentions("missing", "absent")))
	for _, c := range cmp.Or(status.Details, &metav1.StatusDetails{}).Causes {
		if c.Type == metav1.CauseTypeFieldManagerConflict {
			r.Held = append(r.Held, Held{Path: strings.TrimPrefix(c.Field, "."), Manager: between(c.Message, `conflict with "`, `"`)})
		} else if r.Fields = append(r.Fields, c.Field); c.Field == "metadata.uid" {
			r.Cause = OtherUID
		}
	}
	return r
}

func (r *Refusal) readMessage(message string) {
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(message, part) })
	}
	by := func(kind, before, after string) kube.Ref {
		return kube.Ref{Kind: kind, Name: between(message, before, after)}
	}
	switch {
	case has("conversion webhook for"):
		r.Cause, r.Webhook = NoConversion, between(message, "Kind=", " ")+"."+between(message, "conversion webhook for ", "/")
	case has("failed calling webhook"):
		r.Cause, r.Webhook = NoWebhook, between(message, `failed calling webhook "`, `"`)
	case has("does not support dry run"):
		r.Cause = NoDryRun
	case has("denied the request"):
		r.Cause, r.Webhook = Denied, between(message, `admission webhook "`, `"`)
	case has("denied request"):
		r.Cause, r.By = Denied, []kube.Ref{by("ValidatingAdmissionPolicy", "Policy '", "'"), by("ValidatingAdmissionPolicyBinding", "binding '", "'")}
	case has("to an invalid group/version: "):
		r.Cause, r.Version = StaleVersion, path.Base(between(message, "to an invalid group/version: ", " "))
	case has("failed to create typed patch object", "failed to convert new object"):
		r.Cause = Schema
	case has("must support resize"):
		r.Cause, r.By = NoResize, []kube.Ref{{Kind: "StorageClass"}}
	case has("already allocated"):
		r.Cause = Allocated
	case has("field is immutable", "cannot change roleRef"):
		r.Cause = Immutable
	case has("PodSecurity", "being terminated"):
		r.Cause = ByNamespace
	case has("exceeded quota"):
		r.Cause, r.By = OverQuota, []kube.Ref{by("ResourceQuota", "quota: ", ",")}
	case has("status unknown for quota"):
		r.Cause, r.By = Uncounted, []kube.Ref{by("ResourceQuota", "quota: ", ",")}
	case has("failed quota"):
		r.Cause, r.By = Limited, []kube.Ref{by("ResourceQuota", "quota: ", ":"), {Kind: "LimitRange"}}
	case has(" usage per "):
		r.Cause, r.By = Limited, []kube.Ref{{Kind: "LimitRange"}}
	case has("looking up service account"):
		r.Cause, r.By = NoAccount, []kube.Ref{by(object.Account, `serviceaccount "`, `"`)}
	case has("no PriorityClass with name"):
		r.Cause, r.By = NoClass, []kube.Ref{by("PriorityClass", "with name ", " ")}
	case has(`RuntimeClass "`):
		r.Cause, r.By = NoClass, []kube.Ref{by("RuntimeClass", `RuntimeClass "`, `"`)}
	case has(`is forbidden: User "`, "attempting to grant RBAC permissions"):
		r.Cause = NoRight
	}
	if host := between(message, "https://", ".svc"); r.Cause == NoConversion || r.Cause == NoWebhook {
		name, namespace, _ := strings.Cut(host, ".")
		r.Service = kube.Ref{Kind: object.Service, Namespace: namespace, Name: name}
	}
}

func between(text, before, after string) string {
	_, rest, _ := strings.Cut(text, before)
	part, _, _ := strings.Cut(rest, after)
	return part
}
