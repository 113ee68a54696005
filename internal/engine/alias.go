package engine

import (
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/podspec"
)

// The server copies a Secret's stringData over its data, and a pod's serviceAccountName and serviceAccount into each
// other, after it has noted who applied what. So these fields change, and stay, with no sign in managedFields.

// writtenByAlias reports whether someone else holds a field that overrides one of the manager's.
func writtenByAlias(s *step, manager string) bool {
	ours, alias := fields.Applied(s.live.ManagedFields, manager), "stringData"
	if !is(s.Ref, kindSecret) {
		if alias = "serviceAccountName"; TierOf(s.Ref) != TierWorkloads || !fields.Mentions(ours, "serviceAccount") || fields.Mentions(ours, alias) {
			return false
		}
	}
	return slices.ContainsFunc(s.live.ManagedFields, func(e fields.Entry) bool { return fields.Mentions(&e, alias) })
}

// ownedWithAliases returns the fields of an entry, and the keys of data that it has set through stringData.
func ownedWithAliases(s *step, e *fields.Entry) *fieldpath.Set {
	owned := fields.Owned(e)
	if is(s.Ref, kindSecret) {
		for key := range owned.WithPrefix(fields.Names("stringData")[0]).All() {
			owned.Insert(append(fields.Names("data"), key...))
		}
	}
	return owned
}

// namesAccount reports whether the pods of a live object have an account by the word of these managers.
func namesAccount(s *step, managers ...string) bool {
	return TierOf(s.Ref) == TierWorkloads && slices.ContainsFunc(s.live.ManagedFields, func(e fields.Entry) bool {
		return slices.Contains(managers, e.Manager) && (fields.Mentions(&e, "serviceAccountName") || fields.Mentions(&e, "serviceAccount"))
	})
}

// spellOutAccount sets both of a pod's fields for its account, unless the one that prevails is set.
func spellOutAccount(t tree) {
	if spec := podspec.Spec(t); spec != nil && text(spec, "serviceAccountName") == "" {
		account := text(spec, "serviceAccount")
		spec["serviceAccountName"], spec["serviceAccount"] = account, account
	}
}
