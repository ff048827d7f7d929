"""`trapwatch distill`: trains the trap's small classifier on what large models have learnt."""

from argparse import SUPPRESS, ArgumentParser, Namespace

from trapwatch.arguments import absolute, add_label_flags, add_run_flags, add_student_flags, positive


def add_arguments(parser: ArgumentParser) -> None:
    parser.argument_default = SUPPRESS
    parser.add_argument(
        "teachers", nargs="+", type=absolute, metavar="TEACHER", help="an MMFGT or fusion run"
    )
    parser.add_argument("--data", action="append", type=absolute, help="default: the first teacher's")
    summary = "crops from the trap with no label, to learn from too"
    parser.add_argument("--unlabelled", action="append", type=absolute, metavar="CROPS", help=summary)
    parser.add_argument("--lessons", type=positive, metavar="N", help="views that the teachers are shown")
    add_run_flags(parser)
    add_label_flags(parser)
    add_student_flags(parser)


def run(args: Namespace) -> int:
    from trapwatch_train.kinds import train
    from trapwatch_train.naming.run import data_settings_of

    given = {key: value for key, value in vars(args).items() if key not in ("command", "out")}
    inherited = {} if "data" in given else data_settings_of(args.teachers[0])
    train({"kind": "classifier", **inherited, **given}, args.out)
    print(f"Trained. Next: trapwatch export {args.out} --out NAME.trapmodel")
    return 0
