"""`trapwatch distill`: trains a small, fast network on what large ones have learnt."""

from argparse import SUPPRESS, ArgumentParser, Namespace

from trapwatch.arguments import absolute, add_label_flags, add_run_flags, add_student_flags, positive


def add_arguments(parser: ArgumentParser) -> None:
    parser.argument_default = SUPPRESS
    parser.add_argument(
        "teachers", nargs="+", type=absolute, metavar="TEACHER", help="an MMFGT, fusion or finder run"
    )
    parser.add_argument("--data", action="append", type=absolute, help="default: the first teacher's")
    summary = "crops from the trap with no label, to learn from too"
    parser.add_argument("--unlabelled", action="append", type=absolute, metavar="CROPS", help=summary)
    parser.add_argument("--lessons", type=positive, metavar="N", help="views that the teachers are shown")
    summary = "for a finder: do not start from the fast starter"
    parser.add_argument("--from-scratch", action="store_true", help=summary)
    add_run_flags(parser)
    add_label_flags(parser)
    add_student_flags(parser)


def run(args: Namespace) -> int:
    from trapwatch_train.finder.training import frame_settings_of
    from trapwatch_train.kinds import kind_of, train
    from trapwatch_train.naming.run import data_settings_of

    given = {key: value for key, value in vars(args).items() if key not in ("command", "out")}
    is_finder = kind_of(args.teachers[0]).exported_as == "finder"
    kind, settings_of = ("fast-finder", frame_settings_of) if is_finder else ("classifier", data_settings_of)
    inherited = {} if "data" in given else settings_of(args.teachers[0])
    train({"kind": kind, **inherited, **given}, args.out)
    print(f"Trained. Next: trapwatch export {args.out} --out NAME.trapmodel")
    return 0
