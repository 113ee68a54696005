package plan

import (
	"bytes"
	"encoding/json"
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/davit/davit/internal/fields"
)

// Carried are the fields that an update would leave as they are, and that an object's replacement is therefore made
// with. Without them a StatefulSet would lose the replicas of its autoscaler, or roll its pods to drop an annotation.
type Carried struct {
	Paths  []fields.Path
	values fields.Tree
}

// carried returns the live fields that are left to others, or that they have set and the manifest does not.
func (r Rules) carried(s *Step, live fields.Tree) Carried {
	wanted, entries, theirs := s.Manifest(), r.Reassigned(s), fieldpath.NewSet()
	ours := fields.Applied(entries, r.Manager)
	for i, e := range entries {
		if &entries[i] != ours && e.Subresource != "status" {
			theirs = theirs.Union(fields.Owned(&e))
		}
	}
	// Scaling records no manager if the replicas had none.
	if replicas := fields.Names("spec", "replicas"); !fields.Owned(ours).Has(replicas) {
		theirs.Insert(replicas)
	}
	carried := fieldpath.NewSet()
	for _, p := range fields.Paths(theirs.Union(fields.Owned(ours)).Leaves().Intersection(theirs)) {
		// A list item that the manifest lacks stays whole if another manager has added it, and otherwise goes whole.
		for i, e := range p {
			if _, set := fields.Get(wanted, p[:i+1]); e.Key != nil && !set {
				p = p[:i+1]
				break
			}
		}
		if _, set := fields.Get(wanted, p); !set && theirs.Has(p) && *p[0].FieldName != "status" {
			carried.Insert(p)
		}
	}
	return Carried{Paths: slices.Concat(s.Leave, fields.Paths(carried))}.from(live)
}

// from returns the same fields, with the values that live has.
func (c Carried) from(live fields.Tree) Carried {
	c.values = fields.Tree{}
	for _, p := range c.Paths {
		fields.Copy(c.values, live, p)
	}
	return c
}

func (c Carried) onto(t fields.Tree) {
	for _, p := range c.Paths {
		fields.Copy(t, c.values, p)
	}
}

type storedCarried struct {
	Fields json.RawMessage `json:"fields"`
	Values fields.Tree     `json:"values"`
}

// Stored returns the form that the inventory holds until the replacement is complete.
func (c Carried) Stored() string {
	set, _ := fieldpath.NewSet(c.Paths...).ToJSON()                       // a set that was parsed can be written
	data, _ := json.Marshal(storedCarried{Fields: set, Values: c.values}) // they were decoded from JSON
	return string(data)
}

func parseCarried(text string) Carried {
	var stored storedCarried
	set := fieldpath.NewSet()
	if json.Unmarshal([]byte(text), &stored) != nil || set.FromJSON(bytes.NewReader(stored.Fields)) != nil {
		return Carried{} // the inventory has a checksum, and Stored wrote this
	}
	return Carried{Paths: fields.Paths(set), values: stored.Values}
}

// HandBack has a replacement, once it is made, give up the fields that it was only made with.
func (r Rules) HandBack(s *Step) {
	wanted := s.Want.Tree()
	s.Leave = s.Carried.Paths
	if given := fields.Filter(fields.Owned(fields.Applied(s.Live.ManagedFields, r.Manager)), func(p fields.Path) bool { return s.leaves(wanted, p) }); !given.Empty() {
		s.HandOver = given
	}
}
