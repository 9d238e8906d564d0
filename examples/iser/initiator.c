/* Usage: initiator URL. Logs in with libiscsi, writes a megabyte, and reads it back. */

#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kBlock = 512, kPiece = 128 << 10, kPieces = 8 };

static struct iscsi_context* session;

static void check(int succeeded, const char* what) {
  if (succeeded) return;
  fprintf(stderr, "initiator: %s: %s\n", what, iscsi_get_error(session));
  exit(1);
}

static void finish(struct scsi_task* task, const char* what) {
  check(task != NULL && task->status == SCSI_STATUS_GOOD, what);
  scsi_free_scsi_task(task);
}

int main(int argc, char** argv) {
  static unsigned char sent[kPiece], received[kPiece];
  session = iscsi_create_context("iqn.2026-01.example:initiator");
  struct iscsi_url* url = iscsi_parse_full_url(session, argv[argc - 1]);
  check(url != NULL, "the URL");
  iscsi_set_targetname(session, url->target);
  iscsi_set_session_type(session, ISCSI_SESSION_NORMAL);
  iscsi_set_noautoreconnect(session, 1);
  check(iscsi_full_connect_sync(session, url->portal, url->lun) == 0, "login");
  for (int piece = 0; piece < kPieces; ++piece) {
    const int block = piece * kPiece / kBlock;
    for (int i = 0; i < kPiece; ++i) sent[i] = (unsigned char)(i % 251 + piece + getpid());
    struct scsi_iovec from = {sent, kPiece}, to = {received, kPiece};
    finish(iscsi_write10_iov_sync(session, url->lun, block, NULL, kPiece, kBlock, 0, 0, 0, 0, 0,
                                  &from, 1),
           "write");
    finish(iscsi_read10_iov_sync(session, url->lun, block, kPiece, kBlock, 0, 0, 0, 0, 0, &to, 1),
           "read");
    check(memcmp(sent, received, kPiece) == 0, "the data is wrong");
  }
  check(iscsi_logout_sync(session) == 0, "logout");
  iscsi_destroy_url(url);
  return iscsi_destroy_context(session);
}
