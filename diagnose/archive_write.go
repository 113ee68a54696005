package diagnose

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/mask"
)

const (
	archiveRoot = "diagnosis"
	// entryOverhead is the most that tar adds to a file: its padding, its header, and another for a long name.
	entryOverhead = 5 * 512
)

// archive writes files until its room is used up. It keeps the first failure.
type archive struct {
	*collector
	tar   *tar.Writer
	room  int64
	files []string
	taken map[string]bool
	err   error
}

// write gives the logs the room that they were read for, and the list of what is missing a sixteenth.
func (c *collector) write(w io.Writer, size int64, logs []*podLog) (*ArchiveReport, error) {
	zip := gzip.NewWriter(w)
	a := &archive{collector: c, tar: tar.NewWriter(zip), room: size / 2, taken: map[string]bool{}}
	for _, l := range logs {
		if l.text != nil {
			a.add(l.path(), l.text)
		}
	}
	a.room += size/2 - size/16 - 2*entryOverhead
	if c.history != nil {
		addLatest(a, "history.yaml", c.screenHistory(c.history))
	}
	if c.statuses != nil {
		a.add("status.yaml", document(a, c.screenStatuses(c.statuses)))
	}
	addLatest(a, "events.yaml", c.screenEvents(c.events))
	if c.drift != nil {
		a.add("drift.yaml", document(a, c.screenDrift(c.drift)))
	}
	a.addObjects()
	if c.doubtful {
		c.miss("annotations, commands, variables, the data of ConfigMaps and custom resources, and the values in the drift",
			errors.New("they may hold a secret value that could not be read"))
	}
	a.room += size/16 + entryOverhead
	missing := a.addMissing()
	if err := cmp.Or(a.err, a.tar.Close(), zip.Close()); err != nil {
		return nil, errors.Wrap(err, "writing the archive")
	}
	return &ArchiveReport{Files: a.files, Missing: missing}, nil
}

// document returns a value as YAML. It is masked before that, since YAML may fold or escape a text.
func document[T any](a *archive, value T) []byte {
	var tree any
	data, err := json.Marshal(value)
	if err == nil {
		err = kjson.Unmarshal(data, &tree)
	}
	if err == nil {
		data, err = yaml.Marshal(a.scrub("", tree))
	}
	if err != nil {
		return []byte("# it cannot be written as YAML\n") // the error could quote it
	}
	return data
}

func (a *archive) fits(data []byte) bool { return int64(len(data))+entryOverhead <= a.room }

func (a *archive) add(name string, data []byte) {
	if !a.fits(data) {
		a.miss(name, errors.New("it does not fit in the archive"))
		return
	}
	a.room -= int64(len(data)) + entryOverhead
	extension := path.Ext(name)
	stem := path.Join(archiveRoot, strings.ReplaceAll(a.scrubber.Text(strings.TrimSuffix(name, extension)), mask.Hidden, "xxx"))
	name = stem + extension
	for i := 2; a.taken[name]; i++ {
		name = fmt.Sprint(stem, "-", i, extension)
	}
	a.files, a.taken[name] = append(a.files, name), true
	if a.err == nil {
		a.err = a.tar.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data)), ModTime: time.Now().Truncate(time.Second)})
	}
	if a.err == nil {
		_, a.err = a.tar.Write(data)
	}
}

// addLatest writes a list that starts with the latest, as far as it fits in a quarter of the room.
func addLatest[T any](a *archive, name string, items []T) {
	data, kept := document(a, items), len(items)
	for kept > 1 && int64(len(data)) > a.room/4 {
		kept /= 2
		data = document(a, items[:kept])
	}
	if a.add(name, data); kept < len(items) {
		a.miss(name, errors.Errorf("only the latest %d of %d fit in the archive", kept, len(items)))
	}
}

// addObjects starts with the smallest, so that a few large CRDs do not crowd out the rest.
func (a *archive) addObjects() {
	type file struct {
		name string
		data []byte
	}
	var files []file
	for _, ref := range sortedRefs(a.objects) {
		files = append(files, file{path.Join("objects", ref.Namespace, ref.GroupKind().String(), ref.Name+".yaml"), document(a, a.screenObject(ref, a.objects[ref]))})
	}
	slices.SortStableFunc(files, func(x, y file) int { return cmp.Compare(len(x.data), len(y.data)) })
	for _, f := range files {
		a.add(f.name, f.data)
	}
}

// addMissing writes as much of the list as fits, and returns all of it.
func (a *archive) addMissing() []ArchiveGap {
	gaps := make([]ArchiveGap, len(a.missing))
	for i, gap := range a.missing {
		gaps[i] = ArchiveGap{What: a.scrubber.Text(gap.What), Why: a.scrubber.Text(gap.Why)}
	}
	slices.SortFunc(gaps, func(x, y ArchiveGap) int { return cmp.Or(cmp.Compare(x.What, y.What), cmp.Compare(x.Why, y.Why)) })
	gaps = slices.Compact(gaps)
	data := document(a, gaps)
	for kept := len(gaps); !a.fits(data) && kept > 0; {
		kept /= 2
		data = document(a, append(gaps[:kept:kept], ArchiveGap{What: fmt.Sprint(len(gaps)-kept, " more"), Why: "this list does not fit in the archive"}))
	}
	a.add("missing.yaml", data)
	return gaps
}
