package engine

import (
	"context"
	"net/http"
	"strings"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/release"
)

// excuse returns why a refusal may not hold by the time that the object is applied, or "".
func (r *run) excuse(ctx context.Context, p *plan, s *step, verdict error) string {
	message := verdict.Error()
	missing := apierrors.IsNotFound(verdict) || (apierrors.IsForbidden(verdict) && strings.Contains(message, "not found")) ||
		strings.Contains(message, "no PriorityClass with name")
	switch {
	case apierrors.IsConflict(verdict) && p.arrivals[namespaceRef(s.Ref.Namespace)]:
		return "its namespace is replaced in this run"
	case apierrors.IsConflict(verdict):
		return "it was created or replaced while the plan was made"
	case p.arrivals[namespaceRef(s.Ref.Namespace)] && (missing || strings.Contains(message, "PodSecurity") || strings.Contains(message, "being terminated")):
		return "its namespace arrives or changes in this run"
	case isBinding(s.Ref) && (missing || apierrors.IsForbidden(verdict)) && p.arrivals[roleOf(s.Ref, s.want.tree())]:
		return "its role arrives or changes in this run"
	case len(s.displaces) > 0 && strings.Contains(message, "already allocated"):
		return "it takes a port or address from a Service that is deleted first"
	case strings.Contains(message, "does not support dry run"):
		return "an admission webhook does not take dry runs"
	case missing && (len(p.pre) > 0 || s.stage() > 0 || s.Phase != ""):
		return "something is missing that a hook or an earlier stage may supply"
	case r.blocker(ctx, p, verdict) != notBlocked:
		return "the release's own webhook does not answer, or changes in this run"
	}
	if !apierrors.IsForbidden(verdict) && !denied(verdict) {
		return ""
	}
	for ref := range p.arrivals {
		if ref != s.Ref && (ref.Namespace == "" || ref.Namespace == s.Ref.Namespace) && builtin.Group(ref.Group) && governs(ref.Kind, ref.Name, message) {
			return ref.String() + " arrives or changes in this run"
		}
	}
	return ""
}

// governs reports whether an admission refusal comes from the given object, or from its absence.
func governs(kind, name, message string) bool {
	switch kind {
	case kindAccount:
		return strings.Contains(message, "looking up service account") && strings.Contains(message, `"`+name+`"`)
	case "PriorityClass", "RuntimeClass":
		return strings.Contains(message, kind) && strings.Contains(message, name)
	case "ResourceQuota":
		return strings.Contains(message, "quota: "+name)
	case "LimitRange":
		return strings.Contains(message, " usage per ") || strings.Contains(message, "failed quota")
	case "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding":
		return strings.Contains(message, "'"+name+"'")
	}
	return false
}

// classify marks the server's refusals of a manifest as bad input. Schema errors arrive as 500.
func classify(err error) error {
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) || schemaError(err) {
		return Tag(release.ErrInvalid, err)
	}
	return err
}

func schemaError(err error) bool {
	return status(err).Code == http.StatusInternalServerError &&
		(strings.Contains(err.Error(), "failed to create typed patch object") || strings.Contains(err.Error(), "failed to convert new object"))
}

func status(err error) metav1.Status {
	var s apierrors.APIStatus
	if errors.As(err, &s) {
		return s.Status()
	}
	return metav1.Status{}
}

func causes(err error) []metav1.StatusCause {
	if details := status(err).Details; details != nil {
		return details.Causes
	}
	return nil
}

// denied reports whether admission refused the request, which says nothing about immutability whatever its code.
func denied(err error) bool {
	return strings.Contains(err.Error(), "denied the request") || strings.Contains(err.Error(), "denied request")
}
