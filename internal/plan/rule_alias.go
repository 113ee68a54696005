package plan

import (
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/podspec"
)

// The server copies a Secret's stringData over its data, and a pod's serviceAccountName and serviceAccount into each
// other, after it has noted who applied what. So these fields change, and stay, with no sign in managedFields.

// writtenByAlias reports whether someone else holds a field that overrides one of ours.
func (r Rules) writtenByAlias(s *Step) bool {
	ours, alias := fields.Applied(s.Live.ManagedFields, r.Manager), "stringData"
	if !s.Is(object.Secret) {
		if alias = "serviceAccountName"; object.TierOf(s.Ref) != object.TierWorkloads || !fields.Mentions(ours, "serviceAccount") || fields.Mentions(ours, alias) {
			return false
		}
	}
	return slices.ContainsFunc(s.Live.ManagedFields, func(e fields.Entry) bool { return fields.Mentions(&e, alias) })
}

// ownedWithAliases returns the fields of an entry, and the keys of data that it has set through stringData.
func ownedWithAliases(s *Step, e *fields.Entry) *fieldpath.Set {
	owned := fields.Owned(e)
	if s.Is(object.Secret) {
		for key := range owned.WithPrefix(fields.Names("stringData")[0]).All() {
			owned.Insert(append(fields.Names("data"), key...))
		}
	}
	return owned
}

// accountMayStick reports whether the live pods have an account by an earlier word of ours, or through an alias.
func (r Rules) accountMayStick(s *Step) bool {
	return object.TierOf(s.Ref) == object.TierWorkloads && (s.Entry.Digest != s.Want.Digest || r.writtenByAlias(s)) &&
		slices.ContainsFunc(s.Live.ManagedFields, func(e fields.Entry) bool {
			return (e.Manager == r.Manager || slices.Contains(s.TakeOver, e.Manager)) && (fields.Mentions(&e, "serviceAccountName") || fields.Mentions(&e, "serviceAccount"))
		})
}

// spellOutAccount sets both of a pod's fields for its account, unless the one that prevails is set.
func spellOutAccount(t fields.Tree) {
	if spec := podspec.Spec(t); spec != nil && fields.Text(spec, "serviceAccountName") == "" {
		account := fields.Text(spec, "serviceAccount")
		spec["serviceAccountName"], spec["serviceAccount"] = account, account
	}
}
