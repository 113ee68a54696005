package storage

import (
	"crypto/rand"
	"net/url"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	bucketAnnotation = "davit.dev/entry-bucket"
	nameAnnotation   = "davit.dev/entry-name"
	// writeAnnotation differs in every write. Without it the API server would keep the resourceVersion when
	// the data is unchanged, and two writers could both replace one version.
	writeAnnotation = "davit.dev/entry-write"
)

// objectName is readable where that is unambiguous: the last dot ends the bucket.
func objectName(key Key) string {
	name := "davit." + key.Bucket + "." + key.Name
	if !strings.Contains(key.Name, ".") && plain(name, validation.DNS1123SubdomainMaxLength) {
		return name
	}
	return "davit-" + digest(url.PathEscape(key.Bucket)+"/"+url.PathEscape(key.Name))
}

// bucketLabel is the value of BucketLabel. No plain bucket has a capital, so the two forms never meet.
func bucketLabel(bucket string) string {
	if plain(bucket, validation.LabelValueMaxLength) {
		return bucket
	}
	return "H" + digest(bucket)
}

func newObject(e Entry) object {
	return object{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: e.Key.Namespace,
			Name:      objectName(e.Key),
			Labels:    map[string]string{BucketLabel: bucketLabel(e.Key.Bucket)},
			Annotations: map[string]string{
				bucketAnnotation: url.PathEscape(e.Key.Bucket),
				nameAnnotation:   url.PathEscape(e.Key.Name),
				writeAnnotation:  rand.Text(),
			},
		},
		data: append([]byte{}, e.Data...), // never nil, which JSON would send as null
	}
}

// entry returns the entry that o holds, if it is one. A copy under another name is not.
func (o object) entry() (Entry, bool) {
	bucket, name, ok := unescapePair(o.Annotations[bucketAnnotation], o.Annotations[nameAnnotation])
	key := Key{Namespace: o.Namespace, Bucket: bucket, Name: name}
	if !ok || o.otherType || o.Name != objectName(key) || o.Labels[BucketLabel] != bucketLabel(bucket) {
		return Entry{}, false
	}
	return Entry{Key: key, Data: o.data, Version: o.version()}, true
}

// version holds the UID too, so that it never matches another object of the same name.
func (o object) version() string {
	return string(o.UID) + "/" + o.ResourceVersion
}

// parseVersion refuses what the API server would take as "no condition": an empty part, or zero.
func parseVersion(version string) (uid types.UID, resourceVersion string, ok bool) {
	id, resourceVersion, _ := strings.Cut(version, "/")
	n, err := strconv.ParseUint(resourceVersion, 10, 64)
	return types.UID(id), resourceVersion, id != "" && err == nil && n > 0
}
