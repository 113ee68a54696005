// Package diagnose finds out what is wrong: before an install with [Check], and after one with [WriteArchive].
// Neither changes anything.
package diagnose
