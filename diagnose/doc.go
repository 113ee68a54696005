// Package diagnose finds out what is wrong: before an install with [Check], and after one with a support archive.
// Neither changes anything.
package diagnose
