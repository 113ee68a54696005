package helm

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"go.yaml.in/yaml/v2"
)

// indexEntry is one version of a chart in a repository's index.
type indexEntry struct {
	Version string
	URLs    []string
	Digest  string
}

// parseIndex returns the versions of one chart. A parser needs many times the size of its input, and public
// indexes reach tens of megabytes, so a large one is first cut down to what is needed.
func parseIndex(data []byte, name string) ([]indexEntry, error) {
	if json.Valid(data) { // as from helm repo index --json
		var entries []indexEntry
		list := member(member(data, "entries"), name)
		if err := checkText(list); err != nil || list == nil {
			return nil, err
		}
		err := json.Unmarshal(list, &entries)
		return entries, err
	}
	if err := checkText(data); err != nil {
		if data = excerpt(data, name); data == nil {
			return nil, errors.Wrap(err, "it is not laid out as by helm repo index")
		}
		if err := checkText(data); err != nil {
			return nil, err
		}
	}
	var index struct{ Entries map[string][]indexEntry }
	err := yaml.Unmarshal(data, &index)
	return index.Entries[name], err
}

// member returns the value of key in a valid JSON object, or nil.
func member(object []byte, key string) []byte {
	decoder := json.NewDecoder(bytes.NewReader(object))
	if start, _ := decoder.Token(); start != json.Delim('{') {
		return nil
	}
	for decoder.More() {
		name, _ := decoder.Token()
		start := decoder.InputOffset()
		if decoder.Decode(new(skipped)) != nil {
			break
		}
		if name == key {
			return bytes.TrimLeft(object[start:decoder.InputOffset()], ": \t\r\n")
		}
	}
	return nil
}

type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// excerpt returns the lines of an index in block style that hold the fields of [indexEntry] for one chart.
// It returns nil if the index is in another style.
func excerpt(data []byte, name string) []byte {
	var out []byte
	var inEntries, inChart, inField bool
	// The columns of the charts' names, of the dashes of their versions, and of the versions' keys.
	charts, dashes, fields := -1, -1, -1
	for line := range bytes.Lines(data) {
		text := bytes.TrimLeft(line, " ")
		column := len(line) - len(text)
		if text = bytes.TrimSpace(text); len(text) == 0 || text[0] == '#' {
			continue
		}
		dash := text[0] == '-' && (len(text) == 1 || text[1] == ' ')
		switch {
		case column == 0:
			if inEntries, inChart = string(text) == "entries:", false; inEntries {
				out = append(out, line...)
			}
		case !inEntries:
		case charts < 0 || column == charts && !dash:
			if charts, inChart = column, keyOf(text) == name; inChart {
				out = append(out, line...)
			}
		case !inChart:
		case dash && (dashes < 0 || column == dashes):
			rest := bytes.TrimLeft(text[1:], " ")
			dashes, fields, inField = column, column+len(text)-len(rest), wanted(rest)
			if !inField {
				line = append(line[:column+1:column+1], '\n')
			}
			if len(rest) == 0 {
				fields = -1
			}
			out = append(out, line...)
		default:
			if fields < 0 || column == fields && !dash {
				fields, inField = column, wanted(text)
			}
			if inField {
				out = append(out, line...)
			}
		}
	}
	return out
}

// wanted reports whether text starts a field of [indexEntry], or a whole entry in flow style.
func wanted(text []byte) bool {
	return bytes.HasPrefix(text, []byte("{")) || slices.Contains([]string{"version", "urls", "digest"}, keyOf(text))
}

func keyOf(text []byte) string {
	key, _, _ := bytes.Cut(text, []byte(":"))
	return strings.Trim(string(key), `"' `)
}
