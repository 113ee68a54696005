package backup

import (
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/errs"
)

// UserFromAnnotation returns a function for [WithImpersonation] that takes the user from an annotation, and removes
// that. The value is a user's name, or JSON such as {"username":"ann","groups":["shop"]}, which may have "uid" and
// "extra" too. An object without the annotation is written as the client's own user.
//
// Whoever can write the annotation picks the user, so have admission set it. Users and groups that start with
// "system:", service accounts among them, are refused; system:authenticated, which everyone is in, is passed over.
func UserFromAnnotation(key string) func(*unstructured.Unstructured) (rest.ImpersonationConfig, error) {
	return func(obj *unstructured.Unstructured) (user rest.ImpersonationConfig, err error) {
		annotations := obj.GetAnnotations()
		value, has := annotations[key]
		if !has {
			return user, nil
		}
		if value = strings.TrimSpace(value); !strings.HasPrefix(value, "{") {
			user.UserName = value
		} else if err := json.Unmarshal([]byte(value), &user); err != nil {
			return rest.ImpersonationConfig{}, errs.Invalid("annotation %s is not the JSON of a user: %v", key, err)
		}
		if strings.TrimSpace(user.UserName) == "" {
			return rest.ImpersonationConfig{}, errs.Invalid("annotation %s names no user", key)
		}
		user.Groups = slices.DeleteFunc(user.Groups, func(group string) bool { return group == "system:authenticated" })
		for _, name := range append([]string{user.UserName}, user.Groups...) {
			// HTTP strips the space around a header's value.
			if strings.HasPrefix(strings.TrimSpace(name), "system:") {
				return rest.ImpersonationConfig{}, errs.Invalid("annotation %s names %q, and a system identity is never impersonated", key, name)
			}
		}
		if delete(annotations, key); len(annotations) == 0 {
			annotations = nil
		}
		obj.SetAnnotations(annotations)
		return user, nil
	}
}
