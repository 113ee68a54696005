package helm

import (
	"fmt"
	"slices"
	"strings"
)

// use is a call, and what becomes known of it.
type use struct {
	*call
	standIn  parts
	landings []landing
	// twin is the call whose value this one repeats, for a checksum.
	twin *use
	kept *keptValue
	owed []owed

	value parts
	// fitted are the arguments that value is known to fit.
	fitted string
	// anew asks for a new value, adopted says that value is the live one, and made that it is new.
	anew, adopted, made bool
}

// nowhere stands for the object of a value that lands in none. It may still decide what a template does.
const nowhere = "-"

func (u *use) places() (all []place) {
	if len(u.landings) == 0 && u.twin == nil {
		return []place{{Object: nowhere, Path: fmt.Sprint(u.id())}}
	}
	for _, l := range u.landings {
		all = append(all, l.place)
	}
	return all
}

func (u *use) take(v *keptValue) {
	if u.kept == nil && !v.taken {
		u.kept, u.value, u.fitted, v.taken = v, v.parts, v.Arguments, true
	}
}

// givenKey reports whether a part is only the key that the call was given.
func (u *use) givenKey(part int) bool { return part == 1 && strings.HasSuffix(u.Func, "WithKey") }

// lacksKey reports whether a template wants the key of a certificate that was taken from the cluster without it.
func (u *use) lacksKey() bool {
	return slices.ContainsFunc(u.landings, func(l landing) bool { return l.part == 1 && u.value[1] == "" })
}

// name is that of the first field that the value lands in.
func (u *use) name() string {
	i := max(0, slices.IndexFunc(u.landings, func(l landing) bool { return l.part == 0 }))
	if len(u.landings) == 0 {
		return u.File
	}
	return u.landings[i].field.String()
}
