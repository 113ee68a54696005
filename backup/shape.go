package backup

// shape says how large a decoded value is, without encoding it.
type shape struct {
	// text is the length of its strings and keys, which no encoding is shorter than.
	text   int
	values int
	// indentation is the most that block YAML can add, if it breaks each string at every other character.
	indentation int
}

func shapeOf(value any) (s shape) {
	s.add(value, 0)
	return s
}

func (s *shape) add(value any, depth int) {
	s.values++
	s.indentation += 2 * depth
	switch v := value.(type) {
	case string:
		s.text += len(v)
		s.indentation += depth * len(v)
	case []any:
		for _, item := range v {
			s.add(item, depth+1)
		}
	case tree:
		for key, item := range v {
			s.text += len(key)
			s.add(item, depth+1)
		}
	}
}

// size is about that of the value as JSON.
func (s shape) size() int { return s.text + 8*s.values }
