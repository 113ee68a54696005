package manifest

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"go.yaml.in/yaml/v3"
)

// settleWeight is how much a converter gathers before it takes it from the budget.
const settleWeight = 4096

// converter turns one document's syntax tree into the maps, lists and scalars of an unstructured object.
type converter struct {
	*findings
	doc               document
	generated, values bool
	budget            *budget

	// aliases counts the aliases being expanded. Their faults were reported at the anchor.
	aliases int
	// weight and aliasedBytes are not yet taken from the budget; aliased is the weight that aliases added.
	weight, aliasedBytes, aliased int
	// overLimit stops the conversion.
	overLimit error
}

func (c *converter) convert(root *yaml.Node) (any, error) {
	value := c.value(root, 0)
	c.settle(root)
	return value, c.overLimit
}

func (c *converter) stop(n *yaml.Node, err error) {
	if err != nil && c.overLimit == nil {
		c.overLimit = &Error{Origin: c.doc.at(n.Line), Err: err}
	}
}

func (c *converter) settle(n *yaml.Node) {
	c.stop(n, c.budget.spend(c.aliasedBytes, c.weight, 0))
	c.aliasedBytes, c.weight = 0, 0
}

// charge accounts for a node. The shared budget is touched only now and then, since all workers contend for it.
func (c *converter) charge(n *yaml.Node) {
	weight := 1
	if n.Kind == yaml.MappingNode {
		weight = mapWeight + len(n.Content)/2
	}
	if c.aliases > 0 {
		c.aliasedBytes += len(n.Value)
		if c.aliased += weight; c.aliased > maxAliased {
			c.stop(n, limitError(fmt.Sprintf("aliases expand to over the limit of %d values: nest fewer of them", maxAliased)))
		}
	}
	if c.weight += weight; c.weight > settleWeight || c.aliasedBytes > 1<<20 {
		c.settle(n)
	}
}

func (c *converter) fail(n *yaml.Node, err error) {
	if err != nil && c.aliases == 0 {
		c.add(&Error{Origin: c.doc.at(n.Line), Err: err})
	}
}

// doubt reports text that is read as kubectl reads it, but hardly as it was meant.
func (c *converter) doubt(n *yaml.Node, text string) {
	if c.values {
		c.failf(c.doc.at(n.Line), "%s", text)
	} else {
		c.warnf(c.doc.at(n.Line), "%s", text)
	}
}

// isLostEntry reports whether text is a key and a value, or an item of a list, but for a no-break space.
func isLostEntry(text string) bool {
	before, _, found := strings.Cut(text, noBreakSpace)
	return found && (before == "-" || (strings.HasSuffix(before, ":") && !strings.Contains(before, " ")))
}

func (c *converter) value(n *yaml.Node, depth int) any {
	if depth > maxDepth {
		c.stop(n, tooDeep())
	}
	if c.charge(n); c.overLimit != nil {
		return nil
	}
	switch n.Kind {
	case yaml.AliasNode:
		// Expanding afresh keeps a change to one use from showing in the others.
		c.aliases++
		value := c.value(n.Alias, depth)
		c.aliases--
		return value
	case yaml.MappingNode:
		return c.mapping(n, depth+1)
	case yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			list[i] = c.value(item, depth+1)
		}
		return list
	default:
		return c.scalar(n)
	}
}

func (c *converter) scalar(n *yaml.Node) any {
	switch {
	case c.aliases > 0:
	case n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!"):
		c.doubt(n, "a word that starts with ! is a YAML tag and is dropped: if it is part of the value, use quotes")
	case n.Style == 0 && n.Anchor != "" && n.Value == "":
		c.doubt(n, "a word that starts with & is a YAML anchor, so the value is empty: use quotes, or write null after it")
	case n.Style == 0 && (strings.HasPrefix(n.Value, noBreakSpace) || isLostEntry(n.Value)):
		c.doubt(n, "a no-break space is part of the value: write a plain space, or use quotes")
	}
	value, err := scalar(n)
	if f, ok := value.(float64); ok {
		value, err = jsonNumber(f)
		if whole, ok := value.(int64); ok && c.values {
			value = float64(whole) // a module's schema tells 1.0 from 1
		}
	}
	c.fail(n, err)
	return value
}

func (c *converter) mapping(n *yaml.Node, depth int) map[string]any {
	m := make(map[string]any, len(n.Content)/2)
	// lines holds the keys that were written out. It is made only once a key is set twice.
	var lines map[string]int
	for i := 0; i < len(n.Content) && c.overLimit == nil; i += 2 {
		keyNode := n.Content[i]
		if isMergeKey(keyNode) {
			if lines == nil {
				lines = keyLines(n.Content[:i])
			}
			c.merge(m, lines, keyNode, c.value(n.Content[i+1], depth))
			continue
		}
		key, ok := c.key(keyNode)
		if !ok {
			continue
		}
		value := c.value(n.Content[i+1], depth)
		if old, taken := m[key]; taken && c.aliases == 0 {
			if lines == nil {
				lines = keyLines(n.Content[:i])
			}
			if first, written := lines[key]; written {
				c.repeated(key, first, keyNode.Line, reflect.DeepEqual(old, value))
			}
		}
		if m[key] = value; lines != nil {
			lines[key] = keyNode.Line
		}
	}
	return m
}

func (c *converter) key(n *yaml.Node) (string, bool) {
	target := unalias(n)
	if c.aliases > 0 || target != n {
		c.aliasedBytes += len(target.Value)
	}
	key, err := mappingKey(target)
	if target.Style == 0 && strings.HasPrefix(key, noBreakSpace) {
		// It looks like indentation, but is part of the key, which so lands in the wrong mapping.
		err = errors.New("a no-break space is used for indentation: indent with plain spaces")
	}
	c.fail(n, err)
	if err == nil && target.Style == 0 && key != target.Value && c.aliases == 0 {
		c.warnf(c.doc.at(n.Line), "the key %.100s is read as %q, as kubectl reads it: put it in quotes to keep it", target.Value, key)
	}
	return key, err == nil
}

func (c *converter) repeated(key string, first, second int, equal bool) {
	at, earlier := c.doc.at(second), c.doc.at(first).Line
	switch {
	case equal:
		c.warnf(at, "the key %.100q repeats line %d with the same value: remove one", key, earlier)
	case c.generated, c.values:
		c.warnf(at, "the key %.100q repeats line %d with another value: the last one wins", key, earlier)
	default:
		c.failf(at, "the key %.100q repeats line %d with another value: remove one, or put --- between two objects", key, earlier)
	}
}

// merge applies a merge key as kubectl does: against the YAML specification, it overrides the keys above it.
func (c *converter) merge(m map[string]any, lines map[string]int, at *yaml.Node, value any) {
	sources, ok := value.([]any)
	if !ok {
		sources = []any{value}
	}
	for _, source := range slices.Backward(sources) {
		fields, ok := source.(map[string]any)
		if !ok {
			c.fail(at, errors.New("<< takes a mapping or a list of mappings"))
			return
		}
		// Merges within merges copy the same keys again and again.
		if c.weight += len(fields); c.weight > settleWeight {
			c.settle(at)
		}
		if c.overLimit != nil {
			return
		}
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			if line, written := lines[key]; written && c.aliases == 0 && !reflect.DeepEqual(m[key], fields[key]) {
				c.warnf(c.doc.at(at.Line), "<< overrides the key %.100q of line %d, as in kubectl: put << first to keep that value",
					key, c.doc.at(line).Line)
			}
			m[key] = fields[key]
		}
	}
}

func isMergeKey(n *yaml.Node) bool { return n.Tag == "!!merge" && n.Value == "<<" }

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func keyLines(pairs []*yaml.Node) map[string]int {
	lines := map[string]int{}
	for i := 0; i < len(pairs); i += 2 {
		if key, err := mappingKey(unalias(pairs[i])); err == nil {
			lines[key] = pairs[i].Line
		}
	}
	return lines
}

// locate returns the node at path, or the deepest one on the way there.
func locate(n *yaml.Node, path fieldPath) *yaml.Node {
	if len(path) == 0 {
		return n
	}
	parent, step := unalias(n), path[0]
	if parent.Kind == yaml.SequenceNode && step.isIndex && step.index < len(parent.Content) {
		return locate(parent.Content[step.index], path[1:])
	}
	for i := len(parent.Content) - 2; i >= 0 && parent.Kind == yaml.MappingNode; i -= 2 {
		if key, err := mappingKey(unalias(parent.Content[i])); err == nil && key == step.key {
			return locate(parent.Content[i+1], path[1:])
		}
	}
	return n
}
