// Package inotify reads Linux's file events when asked, and not as they come.
// The kernel queues an event before the call that caused it returns, so a
// drained queue accounts for everything that has happened.
package inotify
