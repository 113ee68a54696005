package wait

import (
	"cmp"
	"strings"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"
)

// ParseCheck returns the Check that a rule spells, for rules that come from a flag or a file. The forms are those of
// kubectl wait:
//
//	exists                   Exists; also spelt create
//	condition=TYPE[=STATUS]  the condition has that status, True if none is given, whatever the letter case
//	jsonpath={PATH}=VALUE    Field(PATH, VALUE)
//	ready                    Default
func ParseCheck(rule string) (Check, error) {
	switch form, rest, _ := strings.Cut(rule, "="); {
	case rule == "ready":
		return Default, nil
	case rule == "exists", rule == "create":
		return Exists, nil
	case form == "condition":
		if name, status, _ := strings.Cut(rest, "="); name != "" {
			return looseCondition(name, status), nil
		}
	case form == "jsonpath":
		if path, value, ok := cutPath(rest); ok {
			if err := jsonpath.New("").Parse(pathTemplate(path)); err != nil {
				return nil, errors.Wrapf(err, "invalid JSONPath %q", path)
			}
			return Field(path, value), nil
		}
	}
	return nil, errors.Errorf("%q is not a rule: use ready, create, exists, condition=TYPE[=STATUS] or jsonpath={PATH}=VALUE", rule)
}

// cutPath splits PATH=VALUE, where a filter in the path has = in it too.
func cutPath(s string) (path, value string, ok bool) {
	i := strings.LastIndex(s, "}=") + 1
	if i == 0 {
		if i = strings.LastIndex(s, "="); i < strings.LastIndexAny(s, "]}") {
			return "", "", false
		}
	}
	if i <= 0 {
		return "", "", false
	}
	return strings.Trim(s[:i], `'"`), strings.Trim(s[i+1:], `'"`), true
}

func looseCondition(name, status string) Check {
	return func(obj *unstructured.Unstructured) Verdict {
		if obj == nil {
			return notFound()
		}
		spelt := name
		for _, c := range entries(obj.Object, "status", "conditions") {
			if strings.EqualFold(text(c, "type"), name) {
				spelt = text(c, "type")
			}
		}
		return conditionVerdict(obj, spelt, cmp.Or(status, "True"))
	}
}
