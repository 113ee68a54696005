package helmfile

import (
	"slices"
	"strings"
)

type identity struct{ cluster, namespace, name string }

func (m member) identity() identity { return identity{m.Settings.KubeContext, m.Namespace, m.Name} }

// connect gives each member its needs in the stack: those that it names, and the releases of the helmfile before its
// own, which helmfile would have finished first.
func connect(members []member) error {
	index, named := map[identity]int{}, map[string][]int{}
	for i, m := range members {
		j, taken := index[m.identity()]
		if taken && !m.off && !members[j].off {
			return fault(m.At, "the release %.100q is at %s already", m.Name, members[j].At)
		}
		if !taken || !m.off {
			index[m.identity()] = i
		}
		named[m.Name] = append(named[m.Name], i)
	}
	direct := make([][]int, len(members))
	for i, m := range members {
		for _, need := range m.needs {
			id, given := m.parseNeed(need.Value)
			found := slices.DeleteFunc(slices.Clone(named[id.name]), func(j int) bool {
				other := members[j].identity()
				return index[other] != j || given > 1 && other.namespace != id.namespace || given > 2 && other.cluster != id.cluster
			})
			if j, exact := index[id]; exact {
				found = []int{j}
			}
			// helmfile knows only the exact one. Where just one other fits, there is no doubt what was meant.
			if len(found) == 1 {
				direct[i] = append(direct[i], found[0])
			} else if !m.off {
				return fault(need.At, "the release %q needs %.200q, which is %s", m.Name, need.Value,
					map[bool]string{true: "not defined", false: "one of several: write CONTEXT/NAMESPACE/NAME"}[len(found) == 0])
			}
		}
	}
	needs := make([][]int, len(members))
	for i, m := range members {
		if !m.off {
			needs[i] = throughAbsent(members, direct, i)
		}
	}
	addTurns(members, needs)
	for i := range members {
		for _, j := range needs[i] {
			members[i].Needs = append(members[i].Needs, members[i].nameOf(members[j]))
		}
	}
	return nil
}

// parseNeed reads [[CONTEXT/]NAMESPACE/]NAME, and says how many of the three it has. A context may have slashes.
func (m member) parseNeed(need string) (id identity, given int) {
	id, parts := m.identity(), strings.Split(need, "/")
	last := len(parts) - 1
	if id.name = parts[last]; last > 0 {
		id.namespace = parts[last-1]
	}
	if last > 1 {
		id.cluster = strings.Join(parts[:last-1], "/")
	}
	return id, len(parts)
}

// nameOf returns the shortest form in which a need of m can mean no other release.
func (m member) nameOf(other member) string {
	switch {
	case other.Settings.KubeContext != m.Settings.KubeContext:
		return other.Settings.KubeContext + "/" + other.Namespace + "/" + other.Name
	case other.Namespace != m.Namespace:
		return other.Namespace + "/" + other.Name
	}
	return other.Name
}

// throughAbsent returns what a member needs, with each release that is off replaced by what that one needs.
func throughAbsent(members []member, direct [][]int, i int) (needs []int) {
	seen := map[int]bool{}
	for queue := slices.Clone(direct[i]); len(queue) > 0; queue = queue[1:] {
		switch j := queue[0]; {
		case seen[j]:
		case members[j].off:
			queue = append(queue, direct[j]...)
		default:
			needs = append(needs, j)
		}
		seen[queue[0]] = true
	}
	return needs
}

// addTurns makes the first releases of each helmfile need the last ones of the helmfile before it. If a release needs
// one of a later file, which helmfile does not allow, the needs alone give the order.
func addTurns(members []member, needs [][]int) {
	isFirst, isLast := slices.Repeat([]bool{true}, len(members)), slices.Repeat([]bool{true}, len(members))
	for i, m := range members {
		for _, j := range needs[i] {
			if members[j].turn > m.turn {
				return
			} else if members[j].turn == m.turn {
				isFirst[i], isLast[j] = false, false
			}
		}
	}
	var before, current []int
	turn := -1
	for i, m := range members {
		if m.off {
			continue
		}
		if m.turn != turn {
			before, current, turn = current, nil, m.turn
		}
		if isFirst[i] {
			needs[i] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(needs[i], before))))
		}
		if isLast[i] {
			current = append(current, i)
		}
	}
}
