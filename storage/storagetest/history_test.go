package storagetest

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLinearizable(t *testing.T) {
	create := call{verb: verbPut, value: "a", outcome: succeeded, start: 1, end: 4}
	lost := call{verb: verbPut, value: "a", outcome: unknown, start: 1, end: 2}
	get := func(value string, o outcome, start int64) call {
		return call{verb: verbGet, value: value, outcome: o, start: start, end: start + 1}
	}
	for name, c := range map[string]struct {
		history []call
		want    bool
	}{
		"a read during a write sees the old state": {[]call{create, get("", notFound, 2)}, true},
		"a read during a write sees the new state": {[]call{create, get("a", succeeded, 2)}, true},
		"a stale read":                {[]call{create, get("", notFound, 5)}, false},
		"a read of what nobody wrote": {[]call{create, get("b", succeeded, 5)}, false},
		"a read that conflicts":       {[]call{create, get("", conflict, 5)}, false},
		"two creates win":             {[]call{create, {verb: verbPut, value: "b", outcome: succeeded, start: 2, end: 3}}, false},
		"a conflict without a cause":  {[]call{{verb: verbPut, value: "a", outcome: conflict, start: 1, end: 2}}, false},
		"a lost write never lands":    {[]call{lost, get("", notFound, 3)}, true},
		"a lost write lands late":     {[]call{lost, get("", notFound, 3), get("a", succeeded, 5)}, true},
		"a lost write is undone":      {[]call{lost, get("a", succeeded, 3), get("", notFound, 5)}, false},
	} {
		assert.Equal(t, c.want, linearizable(c.history), name)
	}
}
